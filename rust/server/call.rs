// SPDX-License-Identifier: GPL-2.0

//! One Call, from its Receive to its Reply.

use crate::{
    observe::Age,
    os::{memory::PAGE_SIZE, pages::PageArray, queue::Item},
    protocol::{
        header::{Fault, Incoming, Message},
        message::Span,
        reassembly::Reassembly,
        rpc,
        xdr::Xid,
    },
    sunrpc::svc::{self, Arguments},
    verbs::Received,
};

/// A boxed [`Call`]. There is one for each Receive, so none is allocated when a Call arrives.
pub(super) type Context = Item<svc::Context<Call>>;

/// Where the RPC message is, once it is complete.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// The first `position` of the last `body` bytes of the Receive, then `paged` bytes of pages.
    Split {
        body: usize,
        position: u32,
        paged: u32,
    },
    /// So many bytes of pages.
    Paged(u32),
    /// Nowhere: the Call is to be answered with an error.
    Faulty(Fault),
}

impl Default for Form {
    fn default() -> Self {
        Self::Faulty(Fault::NoMessage)
    }
}

impl Form {
    /// The form of `call`, which may take up to `limit` bytes, and its size.
    pub(super) fn of(call: &Message<'_>, limit: u32) -> Result<(Self, u32), Fault> {
        let (position, size) = match call.body.filter(|_| call.chunks.reads.is_empty()) {
            Some(body) => {
                let size = u32::try_from(body.len()).ok().filter(|&size| size <= limit);
                size.zip(size).ok_or(Fault::CallTooLong)?
            }
            None => {
                let reassembly = Reassembly::new(call, limit)?;
                let size = reassembly.size();
                match reassembly.lone_payload() {
                    Some(payload) if payload.length().get() > 0 => (payload.position().get(), size),
                    // nfsd expects all of a Call without pages in the head.
                    Some(_) => (size, size),
                    None => return Ok((Self::Paged(size), size)),
                }
            }
        };
        // What follows a chunk goes in the pages too. Parts of nfsd overlook a tail, and read on
        // beyond the pages instead.
        let (body, paged) = (call.body.unwrap_or_default(), size.saturating_sub(position));
        let head = body.get(..position as usize).ok_or(Fault::Position)?;
        if (paged > 0 || position > PAGE_SIZE.get()) && !rpc::precedes_plain_arguments(head) {
            return Ok((Self::Paged(size), size));
        }
        let body = body.len();
        Ok((
            Self::Split {
                body,
                position,
                paged,
            },
            size,
        ))
    }

    /// The offset in the message at which the pages start, and the bytes in them.
    pub(super) fn pages(self) -> (u32, u32) {
        match self {
            Self::Split {
                position, paged, ..
            } => (position, paged),
            Self::Paged(len) => (0, len),
            Self::Faulty(_) => (0, 0),
        }
    }
}

#[derive(Default)]
pub(crate) struct Call {
    pub(super) xid: Xid,
    pub(super) arrived: Age,
    pub(super) form: Form,
    pub(super) has_chunks: bool,
    /// It holds the chunk lists until the Reply has been planned.
    pub(super) message: Option<Received>,
    pub(super) pages: Option<Item<PageArray>>,
    /// The bytes that count against the connection's budget for pages.
    pub(super) charged: usize,
    /// The part of those that is not its pages.
    pub(super) overhead: usize,
}

impl Call {
    /// The transport header.
    #[inline(always)]
    pub(super) fn header(&self) -> Result<Message<'_>, Fault> {
        match self
            .message
            .as_ref()
            .map(|message| Incoming::parse(message.bytes()))
        {
            Some(Incoming::Call(call)) => Ok(call),
            _ => Err(Fault::NoMessage),
        }
    }

    /// A word of the complete message. `body` is what came inline.
    pub(super) fn word(&self, body: Option<&[u8]>, offset: u32) -> Option<u32> {
        let mut word = [0; 4];
        match offset.checked_sub(self.form.pages().0) {
            None => word = *body?.get(offset as usize..)?.first_chunk()?,
            Some(start) => {
                let mut memory = self.pages.as_ref()?.memory(Span { start, len: 4 }).ok()?;
                memory.next()?.read(&mut word)?;
            }
        }
        Some(u32::from_be_bytes(word))
    }

    /// Whether it must not overtake earlier Calls without limit.
    pub(super) fn is_sequenced(&self) -> bool {
        self.header()
            .is_ok_and(|call| call.body.is_some_and(rpc::is_sequenced))
    }
}

impl svc::Request for Call {
    fn arguments(&mut self) -> Option<Arguments<'_>> {
        let pages = self.pages.as_ref().map_or(&[][..], |pages| pages.blocks());
        match self.form {
            Form::Split {
                body,
                position,
                paged,
            } => {
                let bytes = self.message.as_mut()?.bytes_mut();
                let (_, body) = bytes.split_at_mut_checked(bytes.len().checked_sub(body)?)?;
                let head = body.get_mut(..position as usize)?;
                Some(Arguments::Parts(head, pages, paged))
            }
            Form::Paged(len) => Some(Arguments::Paged(pages, len)),
            Form::Faulty(_) => None,
        }
    }
}
