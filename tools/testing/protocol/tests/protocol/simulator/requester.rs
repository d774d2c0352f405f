// SPDX-License-Identifier: GPL-2.0

//! The RPCs of one direction: the client's Calls, or the server's callbacks.

use super::{ensure, link::Request, Outcome};
use crate::credits::{table, Table};
use fastrand::Rng;
use rpcrdma_protocol::{outstanding::Blocked, xdr::Xid};
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

/// How long an RPC waits for its Reply, and how long starvation may last.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Requester {
    pub table: Table,
    /// RPCs that wait to be sent. They have no timer, so nothing hides a lost credit.
    queue: VecDeque<Request>,
    /// Whether the queue sleeps until an answer or a new connection.
    congested: bool,
    /// The RPCs that wait for a Reply, oldest first, with the time at which each gives up.
    sent: VecDeque<(Request, Duration)>,
    /// The Calls that hold a credit, counted apart from `table`.
    open: BTreeMap<u32, usize>,
    starved_since: Option<Duration>,
    first_xid: u32,
    /// XIDs repeat after this many, which stands for 2^32 of them.
    xid_period: u32,
    turn: u32,
    pub started: usize,
    pub ended: usize,
}

impl Requester {
    pub fn new(ceiling: u32, first_xid: u32, xid_period: u32) -> Self {
        Self {
            table: table(ceiling),
            queue: VecDeque::new(),
            congested: false,
            sent: VecDeque::new(),
            open: BTreeMap::new(),
            starved_since: None,
            first_xid,
            xid_period,
            turn: 0,
            started: 0,
            ended: 0,
        }
    }

    pub fn live(&self) -> usize {
        self.queue.len() + self.sent.len()
    }

    /// An XID can come round to that of a cancelled RPC, but no live one lasts for so long.
    pub fn start(&mut self) {
        let sent = self.sent.iter().map(|(request, _)| request);
        let live = sent.chain(&self.queue);
        let xid = loop {
            self.turn = (self.turn + 1) % self.xid_period;
            let xid = self.first_xid.wrapping_add(self.turn);
            if self.turn as usize > self.started || live.clone().all(|request| request.xid != xid) {
                break xid;
            }
        };
        let rpc = self.started;
        self.queue.push_back(Request { xid, rpc });
        self.started += 1;
    }

    /// A signal or a soft timeout ends any one RPC.
    pub fn cancel(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.live());
        if let Some((request, _)) = self.sent.remove(index) {
            self.table.abandon(Xid(request.xid));
        } else {
            self.queue.remove(index - self.sent.len());
        }
        self.ended += 1;
    }

    pub fn wants_to_send(&self) -> bool {
        !self.congested && !self.queue.is_empty()
    }

    /// Asks for a credit for the first RPC in the queue.
    pub fn admit(&mut self) -> Result<(), Blocked> {
        let admitted = self.table.admit(Xid(self.queue[0].xid));
        self.congested = admitted.is_err();
        admitted
    }

    /// Opens the Call that was admitted.
    pub fn send(&mut self, now: Duration) -> Outcome<Request> {
        let request = self.queue.pop_front().unwrap();
        let inserted = self.table.insert(Xid(request.xid), request.rpc).is_ok();
        let unique = self.open.insert(request.xid, request.rpc).is_none();
        ensure!(inserted && unique, "{request:?} was admitted in vain");
        self.sent.push_back((request, now + TIMEOUT));
        Ok(request)
    }

    pub fn answer(&mut self, request: Request, grant: Option<u32>) -> Outcome {
        ensure!(grant != Some(0), "a grant is zero");
        let found = self.table.answer(Xid(request.xid), grant);
        ensure!(
            found == Some(request.rpc) && found == self.open.remove(&request.xid),
            "the answer to {request:?} went to {found:?}"
        );
        if let Some(index) = self.sent.iter().position(|(r, _)| r.rpc == request.rpc) {
            self.sent.remove(index);
            self.ended += 1;
        }
        self.congested = false;
        Ok(())
    }

    pub fn watch_starvation(&mut self, now: Duration) {
        let since = self.starved_since.unwrap_or(now);
        self.starved_since = self.table.is_starved().then_some(since);
    }

    /// When the oldest RPC times out.
    pub fn timeout(&self) -> Option<Duration> {
        self.sent.front().map(|&(_, deadline)| deadline)
    }

    /// When starvation has lasted too long.
    pub fn starvation(&self) -> Option<Duration> {
        self.starved_since.map(|since| since + TIMEOUT)
    }

    /// The connection is gone, and its credits with it. What was open is to be sent again.
    pub fn disconnect(&mut self) {
        for (request, _) in self.sent.drain(..).rev() {
            self.queue.push_front(request);
        }
        self.table = table(self.table.ceiling());
        self.open.clear();
        (self.congested, self.starved_since) = (false, None);
    }

    pub fn check(&self) -> Outcome {
        let (counted, open) = (self.table.open(), self.open.len());
        ensure!(
            counted as usize == open,
            "{counted} credits are taken by {open} Calls"
        );
        Ok(())
    }
}
