// SPDX-License-Identifier: GPL-2.0

//! An application's read whose Reply the relay is holding back.

use crate::{
    export::Export,
    mount::{Job, Mount},
    nfs::V3_READ,
    outcome::{same_bytes, Result},
    relay::Response,
    wire::Segment,
};

/// The length of each read: too long for any inline threshold.
pub const LEN: usize = 16384;

const EIO: i32 = 5;

pub struct Held {
    pub response: Response,
    /// The first segment of the Write chunk, as offered.
    pub sink: Segment,
    job: Job<Vec<u8>>,
    offset: usize,
    disconnects: usize,
}

fn check_data(export: &Export, buffer: &[u8], offset: usize) -> Result {
    same_bytes(
        "the data read",
        buffer,
        &export.contents[offset..offset + LEN],
    )
}

/// Serves the mount until `job` ends with the data at `offset`, and returns its buffer.
pub fn reads_right(
    export: &Export,
    mount: &mut Mount,
    job: Job<Vec<u8>>,
    offset: usize,
) -> Result<Vec<u8>> {
    let buffer = mount.finish(job)??;
    check_data(export, &buffer, offset)?;
    Ok(buffer)
}

impl Held {
    pub fn start(mount: &mut Mount, offset: usize) -> Result<Self> {
        let job = mount.read(offset, LEN);
        let request = mount.hold(|request| request.is_v3(V3_READ))?;
        Ok(Self {
            response: mount.relay.prepare(&request)?,
            sink: request.sink()?,
            job,
            offset,
            disconnects: mount.relay.disconnects,
        })
    }

    /// Shows that the mount works.
    pub fn works(export: &Export, mount: &mut Mount) -> Result {
        Self::start(mount, 4097)?.complete(export, mount)
    }

    /// Watches for a while, and returns whether the client has done nothing.
    pub fn still_waits(&self, mount: &mut Mount) -> Result<bool> {
        let requests = mount.watch()?;
        requests
            .iter()
            .try_for_each(|request| mount.relay.answer(request))?;
        Ok(requests.is_empty()
            && !self.job.is_finished()
            && mount.relay.disconnects == self.disconnects)
    }

    /// Sends the true Reply, which must end the read.
    pub fn complete(self, export: &Export, mount: &mut Mount) -> Result {
        mount.relay.deliver(&self.response, None)?;
        self.succeeds(export, mount).map(drop)
    }

    /// The read must return the right data, on the same connection.
    pub fn succeeds(self, export: &Export, mount: &mut Mount) -> Result<Vec<u8>> {
        let buffer = reads_right(export, mount, self.job, self.offset)?;
        ensure!(
            mount.relay.disconnects == self.disconnects,
            "the client disconnected"
        );
        Ok(buffer)
    }

    /// The connection must end, and the read must succeed on the next one.
    pub fn recovers(self, export: &Export, mount: &mut Mount) -> Result {
        mount.serve_until("a disconnect", |relay| relay.disconnects > self.disconnects)?;
        reads_right(export, mount, self.job, self.offset).map(drop)
    }

    /// The read must end with an error, or with the right data from a later Reply.
    pub fn stays_unfooled(self, export: &Export, mount: &mut Mount) -> Result {
        let Ok(buffer) = mount.finish(self.job)? else {
            return Ok(());
        };
        check_data(export, &buffer, self.offset)
    }

    /// The read must end with EIO.
    pub fn fails(self, mount: &mut Mount) -> Result {
        match mount.finish(self.job)? {
            Err(error) if error.raw_os_error() == Some(EIO) => Ok(()),
            Err(error) => fail!("the read failed with {error}, not EIO"),
            Ok(data) => fail!("the read returned {} bytes", data.len()),
        }
    }
}
