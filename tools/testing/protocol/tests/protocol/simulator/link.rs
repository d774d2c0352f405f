// SPDX-License-Identifier: GPL-2.0

//! One direction of a reliable connection that, like iWARP, has no retry for a missing Receive.

use super::{ensure, Outcome};
use std::collections::VecDeque;

/// What flow control sees of a message. `rpc` says for the checks which RPC it belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Packet {
    Call(Request),
    /// A Reply with its grant, or an error, which has none.
    Answer(Request, Option<u32>),
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub xid: u32,
    pub rpc: usize,
}

/// The Sends on their way, and the Receive Queue that awaits them.
#[derive(Default)]
pub struct Link {
    pub wire: VecDeque<Packet>,
    pub posted: u32,
    /// Receives that the device has filled and whose handler has yet to run.
    pub completed: VecDeque<Packet>,
    /// Whether the handler has acted on a message and has yet to post its Receive again. The
    /// handlers of one end run one at a time.
    pub handling: bool,
}

impl Link {
    /// The Receives that are posted, or on their way through the handler.
    pub fn receives(&self) -> u32 {
        self.posted + self.completed.len() as u32 + u32::from(self.handling)
    }

    pub fn can_handle(&self) -> bool {
        !self.handling && !self.completed.is_empty()
    }

    pub fn repost(&mut self) {
        self.handling = false;
        self.posted += 1;
    }

    /// Checks the worst case, in which every Send arrives this instant.
    pub fn check(&self, receiver: &str) -> Outcome {
        let (sends, posted) = (self.wire.len() as u32, self.posted);
        ensure!(
            sends <= posted,
            "a Send lacks a Receive: {sends} go to the {receiver}, which has {posted}"
        );
        Ok(())
    }

    pub fn deliver(&mut self) {
        if let Some(packet) = self.wire.pop_front() {
            self.posted -= 1;
            self.completed.push_back(packet);
        }
    }
}
