// SPDX-License-Identifier: GPL-2.0

//! The wrappers on their own, as another driver would use them.
//!
//! These need a software device, RoCE or iWARP, that has the address 192.0.2.1.

#![cfg(CONFIG_KUNIT = "y")]
#![allow(clippy::arithmetic_side_effects)]

mod late_interrupt;

use super::*;
use crate::bindings;
use crate::os::{
    alloc::AllocMode::Wait,
    memory::{self, Memory, Outgoing, Writable},
    net::Namespace,
    pages::PageArray,
    prelude::*,
    queue::{Item, Queue},
    MINUS_ONE,
};
use core::net::Ipv4Addr;
use kernel::{
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::{delay::fsleep, Delta},
};

const CAPS: QpCaps = QpCaps {
    send_depth: 32,
    recv_depth: 2,
    recv_extra: 0,
    send_sges: 4,
};

struct Text(&'static [u8]);

// SAFETY: It succeeds only if the text fills all of `out`.
unsafe impl Outgoing for Text {
    fn size(&self) -> u32 {
        self.0.len() as u32
    }

    fn write_to(&self, out: &mut [u8]) -> Option<()> {
        (out.len() == self.0.len()).then(|| out.copy_from_slice(self.0))
    }
}

/// Polls until `ready` has a value, for up to 20 seconds.
fn wait<T>(mut ready: impl FnMut() -> Option<T>) -> Result<T> {
    let attempt = |_| ready().or_else(|| (fsleep(Delta::from_millis(10)), None).1);
    (0..2000).find_map(attempt).ok_or(ETIMEDOUT)
}

/// What the handlers of one end have seen, and the queues that they need.
#[derive(Default)]
struct State {
    /// The events of connecting that have come.
    steps: u32,
    sends: Option<SendQueue<()>>,
    receives: Option<RecvQueue<()>>,
    received: Option<RecvCtxt>,
    completed: Option<Item<SendCtxt<()>>>,
}

struct Events(Pin<KBox<Mutex<State>>>);

impl Events {
    fn new() -> Result<Arc<Self>> {
        let state = KBox::pin_init(new_mutex!(State::default()), GFP_KERNEL)?;
        Ok(Arc::new(Self(state), GFP_KERNEL)?)
    }

    fn await_step(&self, step: u32) -> Result {
        wait(|| (self.0.lock().steps >= step).then_some(()))
    }
}

impl CmHandler for Events {
    fn cm_event(&self, event: CmEvent<'_>) {
        use CmEventKind::*;

        if let AddressResolved(_) | RouteResolved | Established(_) = event.kind {
            self.0.lock().steps += 1;
        }
    }
}

impl QpHandler for Events {
    fn qp_event(&self, _: QpEvent) {}
}

impl CqHandler for Events {
    fn recv_done(&self, completion: RecvCompletion<'_>) {
        let state = &mut *self.0.lock();
        if let Some(Ok(message)) = state.receives.as_mut().map(|it| it.complete(completion)) {
            state.received = message;
        }
    }

    fn send_done(&self, completion: SendCompletion<'_>) {
        let state = &mut *self.0.lock();
        if let Some(Ok(ctxt)) = state.sends.as_mut().map(|it| it.complete(completion, drop)) {
            state.completed = ctxt;
        }
    }
}

/// Takes one request, after it has had no memory for some.
struct Server {
    events: Arc<Events>,
    id: Pin<KBox<Mutex<Option<CmId>>>>,
    shortages: Atomic<i32>,
}

impl ListenHandler for Server {
    fn requested(&self, request: ConnectRequest<'_>) -> Result {
        let mut slot = self.id.lock();
        if slot.is_some() || self.shortages.fetch_add(-1, Relaxed) > 0 {
            return Err(ENOMEM);
        }
        let keep = |id| {
            *slot = Some(id);
            self.events.clone()
        };
        request.take(keep).map(drop)
    }

    fn lost_device(&self) {}
}

struct End {
    qp: QueuePair<()>,
    events: Arc<Events>,
}

impl End {
    fn new(id: CmId, events: Arc<Events>) -> Result<Self> {
        let (device, _) = id.attachment().ok_or(ENODEV)?;
        let cq = Cq::new(device, CAPS.completions(), None, events.clone())?;
        let pd = Pd::new(device)?;
        let (qp, sends, mut receives) = QueuePair::new(id, pd, cq, CAPS, events.clone())?;
        receives.reserve()?;
        for _ in 0..CAPS.recv_depth {
            let empty = receives.add(RecvBuffer::new(qp.handle(), 64, Wait, || {})?)?;
            receives.post(empty)?;
        }
        let mut state = events.0.lock();
        (state.sends, state.receives) = (Some(sends), Some(receives));
        drop(state);
        Ok(Self { qp, events })
    }

    fn params(&self) -> ConnParams<'static> {
        ConnParams {
            private_data: b"hello",
            inbound: InboundDepth::NONE,
            outbound: OutboundDepth::NONE,
            retries: 6,
            rnr_retries: 0,
        }
    }

    fn ctxt(&self) -> Result<Item<SendCtxt<()>>> {
        Item::new(SendCtxt::new(self.qp.handle(), 64, (), Wait)?, Wait)
    }

    /// Returns the MRs that `ctxt` registers.
    fn post(&self, ctxt: Item<SendCtxt<()>>) -> Result<Queue<Mr>> {
        let (mut state, mut registered) = (self.events.0.lock(), Queue::default());
        let sends = state.sends.as_mut().ok_or(ENOTCONN)?;
        sends.enqueue(ctxt, &mut registered).map_err(|_| EINVAL)?;
        sends.post(|_, _| {}).map(|()| registered)
    }

    fn receive(&self) -> Result<RecvCtxt> {
        wait(|| self.events.0.lock().received.take())
    }

    fn completed(&self) -> Result<Item<SendCtxt<()>>> {
        wait(|| self.events.0.lock().completed.take())
    }

    fn drop_queues(&self) {
        let state = core::mem::take(&mut *self.events.0.lock());
        drop(state);
    }
}

/// The queues refer to their handler through the queue pair, and the handler holds them.
impl Drop for End {
    fn drop(&mut self) {
        self.qp.drain();
        self.drop_queues();
    }
}

fn connect() -> Result<(End, End)> {
    connect_after(0)
}

fn connect_after(shortages: i32) -> Result<(End, End)> {
    let (net, owner) = (Namespace::initial(), c"rpcrdma-test");
    let server = Server {
        events: Events::new()?,
        id: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
        shortages: Atomic::new(shortages),
    };
    let server = Arc::new(server, GFP_KERNEL)?;
    let address = (Ipv4Addr::new(192, 0, 2, 1), 0).into();
    let listener = CmListener::new(&net, owner, address, 1, server.clone())?;

    let events = Events::new()?;
    let mut id = CmId::new(&net, owner, events.clone())?;
    id.resolve_address(None, listener.address(), 5000)?;
    events.await_step(1)?;
    id.resolve_route(5000)?;
    events.await_step(2)?;
    let mut client = End::new(id, events)?;
    client.qp.connect(&client.params())?;

    let id = wait(|| server.id.lock().take())?;
    let mut server = End::new(id, server.events.clone())?;
    server.qp.accept(&server.params())?;
    client.events.await_step(3)?;
    server.events.await_step(1)?;
    Ok((client, server))
}

fn page_with(text: &[u8; 4]) -> Result<PageArray> {
    let mut page = PageArray::default();
    page.resize(4, Wait)?;
    memory::scatter(text, page.memory(0, 4)?)?;
    Ok(page)
}

fn text_in(page: &PageArray) -> Result<[u8; 4]> {
    let mut text = [0; 4];
    page.memory(0, 4)?.next().and_then(|it| it.read(&mut text));
    Ok(text)
}

fn is_held(page: &PageArray) -> bool {
    page.pages().iter().any(|page| page.is_shared())
}

fn mapped(end: &End, page: &PageArray) -> Result<Item<Mr>> {
    let mut mr = Item::new(Mr::new(end.qp.handle(), 1, Wait)?, Wait)?;
    let mapped = mr.map(
        &mut page.memory(0, 4)?.map(Into::into).peekable(),
        false,
        Wait,
    );
    mapped.map(|_| mr).map_err(|failure| failure.error)
}

#[kunit_tests(rpcrdma_wrappers)]
mod suite {
    use super::*;

    #[test]
    fn a_write_reaches_a_registered_page() -> Result {
        let ((client, server), sink) = (connect()?, page_with(b"....")?);
        let (mut offer, mr) = (client.ctxt()?, mapped(&client, &sink)?);
        let remote = mr.buffer();
        offer.register(mr, Wait)?;
        offer.send(&Text(b"offer"), false, None, Wait)?;
        let mut mrs = client.post(offer)?;
        assert_eq!(server.receive()?.bytes(), b"offer");

        let (mut answer, source) = (server.ctxt()?, page_with(b"data")?);
        answer.write(source.memory(0, 4)?, remote, Wait)?;
        answer.send(&Text(b"done"), false, None, Wait)?;
        server.post(answer)?;
        assert_eq!(client.receive()?.bytes(), b"done");
        assert!(is_held(&sink) && mrs.iter().all(|mr| !mr.is_free()));

        let mut fence = client.ctxt()?;
        fence.invalidate(&mut mrs, Wait)?;
        client.post(fence)?;
        client.completed()?.reset(|mr| mrs.push_back(mr));
        assert!(mrs.len() == 1 && mrs.iter().all(Mr::is_free));
        assert!(is_held(&sink) && text_in(&sink)? == *b"data");
        mrs.iter_mut().for_each(Mr::release_pages);
        assert!(!is_held(&sink));
        Ok(())
    }

    #[test]
    fn work_is_refused_by_another_queue_pair() -> Result {
        let ((client, server), page) = (connect()?, page_with(b"data")?);
        let mut ctxt = client.ctxt()?;
        ctxt.send(&Text(b"lost"), false, None, Wait)?;
        assert_eq!(server.post(ctxt).err(), Some(EINVAL));

        let mut ctxt = server.ctxt()?;
        assert_eq!(ctxt.register(mapped(&client, &page)?, Wait), Err(EINVAL));
        assert!(!ctxt.can_be_posted());
        ctxt.reset(drop);
        assert!(!is_held(&page));
        Ok(())
    }

    #[test]
    fn a_chain_of_reads_takes_no_send_and_only_its_protocols_kind_of_read() -> Result {
        let ((_client, server), page) = (connect()?, page_with(b"....")?);
        for registered_sink in [false, true] {
            let (mut ctxt, sink) = (server.ctxt()?, mapped(&server, &page)?);
            let mut remote = sink.buffer();
            let added = match registered_sink {
                true => ctxt.read_into(sink, &mut remote, Wait),
                false => ctxt.read(page.memory(0, 4)?, remote, Wait),
            };
            assert_eq!(
                added.is_ok(),
                registered_sink == server.qp.handle().limits().iwarp
            );
            assert_eq!(ctxt.send(&Text(b"early"), false, None, Wait), Err(EINVAL));
            assert_eq!(server.post(ctxt).err(), Some(EINVAL));
        }
        Ok(())
    }

    #[test]
    fn memory_from_kmalloc_is_mapped_without_references() -> Result {
        let ((client, _server), page) = (connect()?, page_with(b"data")?);
        let mut bytes = KVec::from_elem(0u8, 512, GFP_KERNEL)?;
        // SAFETY: The bytes are from kmalloc, and no device is told of them.
        let mut slab = || unsafe { Memory::<Writable>::new(bytes.as_mut_ptr(), bytes.len()) };
        // SAFETY: The page is in the linear mapping, and in use.
        let references = |memory: Memory<'_, Writable>| unsafe {
            bindings::page_count(bindings::rpcrdma_virt_to_page(memory.start().cast()))
        };
        let (mut ctxt, mut remote) = (client.ctxt()?, RemoteBuffer::default());
        remote.length = 1032;
        let counted = || page.memory(0, 4).ok()?.next();
        let pieces = [counted(), Some(slab()), Some(slab()), counted()];
        let before = references(slab());
        ctxt.write(pieces.into_iter().flatten(), remote, Wait)?;
        assert_eq!(references(slab()), before);
        assert_eq!(counted().map(references), Some(3));
        ctxt.reset(drop);
        assert_eq!(references(slab()), before);
        assert!(!is_held(&page));
        Ok(())
    }

    #[test]
    fn a_buffer_cannot_be_empty() -> Result {
        let (client, _server) = connect()?;
        let buffer = RecvBuffer::new(client.qp.handle(), 0, Wait, || {});
        assert_eq!(buffer.err(), Some(EINVAL));
        Ok(())
    }

    #[test]
    fn a_dropped_queue_leaves_its_pages_with_the_queue_pair() -> Result {
        let ((client, _server), page) = (connect()?, page_with(b"data")?);
        let (mut ctxt, mut remote) = (client.ctxt()?, RemoteBuffer::default());
        remote.length = 4;
        ctxt.write(page.memory(0, 4)?, remote, Wait)?;
        let mut state = client.events.0.lock();
        let sends = state.sends.as_mut().ok_or(ENOTCONN)?;
        assert!(sends.enqueue(ctxt, &mut Queue::default()).is_ok());
        // A chain that only waits for its doorbell leaves room for others.
        assert!(sends.has_room_for(CAPS.send_depth - 1) && !sends.has_room_for(CAPS.send_depth));
        drop(state);

        client.drop_queues();
        assert!(is_held(&page));
        drop(client);
        assert!(!is_held(&page));
        Ok(())
    }

    #[test]
    fn a_dropped_mr_keeps_its_page_while_the_peer_can_write_to_it() -> Result {
        let ((client, server), sink) = (connect()?, page_with(b"....")?);
        let (mut offer, mr) = (client.ctxt()?, mapped(&client, &sink)?);
        let (qp, remote) = (client.qp.handle().clone(), mr.buffer());
        let raw = mr.registration(&qp)?.mr;
        offer.register(mr, Wait)?;
        offer.send(&Text(b"offer"), false, None, Wait)?;
        offer.signal();
        let mrs = client.post(offer)?;
        // The registration has now left the Send Queue, so only the peer still uses the MR.
        client.completed()?;
        drop(mrs);
        assert!(is_held(&sink));

        let (mut answer, source) = (server.ctxt()?, page_with(b"late")?);
        answer.write(source.memory(0, 4)?, remote, Wait)?;
        answer.send(&Text(b"done"), false, None, Wait)?;
        server.post(answer)?;
        client.receive()?;
        assert_eq!(text_in(&sink)?, *b"late");

        // Free what has leaked, or the device could not be removed after this test.
        drop(client);
        let page = sink.pages().first().ok_or(EINVAL)?;
        // SAFETY: The assertions have shown that the MR leaked, with one reference to the page and
        // one handle of its queue pair. Nothing else frees those, and the queue pair is destroyed.
        unsafe {
            bindings::ib_dereg_mr(raw);
            bindings::rpcrdma_put_page_at(page.start().cast());
            drop(core::ptr::read(&qp));
        }
        // A software device's mapping is no more than this count.
        imitation::MAPPINGS.add(MINUS_ONE, Relaxed);
        Ok(())
    }
}

/// These count allocations with the kernel's fault injection.
#[cfg(CONFIG_FAILSLAB)]
#[kunit_tests(rpcrdma_wrapper_allocations)]
mod allocations {
    use super::*;
    use crate::os::alloc::AllocMode::NoWait;

    /// Runs `work`, and says whether it made an allocation that may not wait.
    fn allocates(work: impl FnOnce() -> Result) -> Result<bool> {
        // The kernel counts this field down for each such allocation, and fails the last.
        let swap_countdown = |count| {
            let task = kernel::current!().as_ptr();
            // SAFETY: The task is the current one, and nobody else uses this field of a test's.
            unsafe { (&raw mut (*task).fail_nth).replace(count) }
        };
        swap_countdown(u32::MAX);
        let result = work();
        let left = swap_countdown(0);
        result.map(|()| left != u32::MAX)
    }

    /// A connection's reserve of MRs is for the time when nothing can be allocated.
    #[test]
    fn a_new_mr_needs_none_to_map_memory_from_kmalloc() -> Result {
        let (client, _server) = connect()?;
        let mut bytes = KVec::from_elem(0u8, 512, GFP_KERNEL)?;
        let mut mr = Mr::new(client.qp.handle(), 1, Wait)?;
        // SAFETY: The bytes are from kmalloc, and outlive the MR, which is never registered.
        let memory = unsafe { Memory::<Writable>::new(bytes.as_mut_ptr(), bytes.len()) };
        let mut memory = [memory.into()].into_iter().peekable();
        let map = || match mr.map(&mut memory, false, NoWait) {
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.error),
        };
        assert!(!allocates(map)?);
        assert!(allocates(|| Item::new((), NoWait).map(drop))?);
        Ok(())
    }
}

/// This waits for a timer of the connection manager.
#[kunit_tests(slow_rpcrdma_wrappers)]
mod slow {
    use super::*;

    #[test]
    fn a_client_repeats_a_request_that_found_no_memory() -> Result {
        let iwarp = connect()?.0.qp.handle().limits().iwarp;
        // iWARP has no way to ignore a request.
        assert_eq!(connect_after(1).is_ok(), !iwarp);
        Ok(())
    }
}
