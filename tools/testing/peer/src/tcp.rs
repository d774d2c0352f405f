// SPDX-License-Identifier: GPL-2.0

//! RPC over TCP (RFC 5531 11): the way to nfsd that avoids the transport under test.

use crate::{link::PATIENCE, outcome::Result, xdr::words};
use std::{
    io::{Read, Write},
    net::{IpAddr, TcpStream},
};

const NFS_PORT: u16 = 2049;
const LAST_FRAGMENT: u32 = 1 << 31;

pub struct Tcp(TcpStream);

impl Tcp {
    pub fn connect(server: IpAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&(server, NFS_PORT).into(), PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    fn record(&mut self) -> Result<Vec<u8>> {
        let mut record = Vec::new();
        loop {
            let mut mark = [0; 4];
            self.0.read_exact(&mut mark)?;
            let mark = u32::from_be_bytes(mark);
            let start = record.len();
            record.resize(start + (mark & !LAST_FRAGMENT) as usize, 0);
            self.0.read_exact(&mut record[start..])?;
            if mark & LAST_FRAGMENT != 0 {
                return Ok(record);
            }
        }
    }

    /// Returns the Reply to `call`. Callbacks that come first are ignored.
    pub fn call(&mut self, call: &[u8]) -> Result<Vec<u8>> {
        ensure!(call.len() >= 4, "a Call of {} bytes", call.len());
        let mark = words(&[LAST_FRAGMENT | call.len() as u32]);
        self.0.write_all(&[&mark, call].concat())?;
        let start = [&call[..4], &words(&[1])].concat();
        loop {
            let record = self.record()?;
            if record.starts_with(&start) {
                return Ok(record);
            }
        }
    }
}
