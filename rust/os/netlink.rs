// SPDX-License-Identifier: GPL-2.0

//! A generic netlink family, whose commands all need `CAP_NET_ADMIN` in the caller's namespace.
//!
//! Its attributes are plain bytes, and [`Request`] checks their lengths. Commands run one at a
//! time, and may sleep.

use super::net::{Namespace, NamespaceId};
use crate::{
    bindings::{self, genl_info, netlink_callback, sk_buff},
    compat::{prelude::*, this_module},
};
use core::{marker::PhantomData, ptr, slice};
use kernel::{error::to_result, types::Opaque};

/// Attributes are numbered from 1 to this.
const MAX_ATTRIBUTE: usize = 15;

/// What a family does.
pub(crate) trait Commands: 'static {
    const NAME: &'static CStr;
    const VERSION: u32;
    /// The commands for [`Commands::run`].
    const ACTIONS: &'static [u8];
    /// The command for [`Commands::dump`].
    const DUMP: u8;

    fn run(command: u8, request: &Request<'_>) -> Result;

    /// Describes the first item from position `start` on, and returns its position.
    fn dump(
        namespace: NamespaceId,
        start: usize,
        message: &mut Message<'_>,
    ) -> Result<Option<usize>>;

    /// A namespace is being destroyed, or the family is.
    fn namespace_gone(namespace: NamespaceId);
}

/// A command's arguments.
pub(crate) struct Request<'a>(&'a genl_info);

impl Request<'_> {
    pub(crate) fn namespace(&self) -> NamespaceId {
        // SAFETY: The caller's socket holds its namespace.
        unsafe { Namespace::from_raw(bindings::genl_info_net(self.0)) }.id()
    }

    pub(crate) fn bytes(&self, attribute: u16) -> Option<&[u8]> {
        let index = Some(attribute as usize).filter(|&index| index <= MAX_ATTRIBUTE)?;
        // SAFETY: netlink has parsed the message into a table of that size. Each entry is null, or
        // an attribute that lies within the message.
        unsafe {
            let raw = self.0.attrs.add(index).read();
            let data = (!raw.is_null()).then(|| bindings::nla_data(raw))?;
            Some(slice::from_raw_parts(
                data.cast(),
                bindings::nla_len(raw).into(),
            ))
        }
    }

    /// An attribute of a fixed size.
    pub(crate) fn array<const N: usize>(&self, attribute: u16) -> Result<Option<[u8; N]>> {
        let array = self.bytes(attribute).map(TryInto::try_into);
        array.transpose().map_err(|_| EINVAL)
    }
}

/// One message of a dump.
pub(crate) struct Message<'a>(*mut sk_buff, PhantomData<&'a ()>);

impl Message<'_> {
    /// Fails with `EMSGSIZE` if the buffer is full.
    pub(crate) fn put(&mut self, attribute: u16, bytes: &[u8]) -> Result {
        let len = u8::try_from(bytes.len())?.into();
        // SAFETY: The buffer is lent for the dump, and the bytes are copied.
        to_result(unsafe {
            bindings::nla_put(self.0, attribute.into(), len, bytes.as_ptr().cast())
        })
    }
}

struct Tables {
    family: Opaque<bindings::genl_family>,
    pernet: Opaque<bindings::pernet_operations>,
    operations: KVec<bindings::genl_small_ops>,
    policy: [bindings::nla_policy; MAX_ATTRIBUTE + 1],
}

/// The registration. Dropping it waits for the commands that are running.
pub(crate) struct Family(Pin<KBox<Tables>>);

// SAFETY: Any thread may unregister the family.
unsafe impl Send for Family {}
// SAFETY: A shared registration offers nothing.
unsafe impl Sync for Family {}

impl Family {
    pub(crate) fn register<C: Commands>() -> Result<Self> {
        let mut operations = KVec::new();
        for &cmd in [C::ACTIONS, &[C::DUMP]].into_iter().flatten() {
            let is_dump = cmd == C::DUMP;
            let operation = bindings::genl_small_ops {
                doit: if is_dump { None } else { Some(run::<C>) },
                dumpit: if is_dump { Some(dump::<C>) } else { None },
                cmd,
                flags: bindings::GENL_UNS_ADMIN_PERM as u8,
                ..Default::default()
            };
            operations.push(operation, GFP_KERNEL)?;
        }
        let tables = Tables {
            family: Opaque::zeroed(),
            pernet: Opaque::new(bindings::pernet_operations {
                exit: Some(namespace_gone::<C>),
                ..Default::default()
            }),
            operations,
            policy: core::array::from_fn(|_| bindings::nla_policy {
                type_: bindings::NLA_BINARY as u8,
                ..Default::default()
            }),
        };
        let tables = KBox::pin(tables, GFP_KERNEL)?;
        let mut family = bindings::genl_family {
            version: C::VERSION,
            maxattr: MAX_ATTRIBUTE as c_uint,
            policy: tables.policy.as_ptr(),
            small_ops: tables.operations.as_ptr(),
            n_small_ops: tables.operations.len().try_into()?,
            module: this_module(),
            ..Default::default()
        };
        family.set_netnsok(1);
        let name = C::NAME.to_bytes_with_nul();
        (family.name.get_mut(..name.len()).ok_or(EINVAL)?).copy_from_slice(name);
        // SAFETY: Nobody else has the tables yet. They are pinned until both are unregistered.
        unsafe {
            tables.family.get().write(family);
            to_result(bindings::register_pernet_subsys(tables.pernet.get()))?;
            to_result(bindings::genl_register_family(tables.family.get()))
                .inspect_err(|_| bindings::unregister_pernet_subsys(tables.pernet.get()))?;
        }
        Ok(Self(tables))
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        // SAFETY: Both are registered.
        unsafe {
            bindings::genl_unregister_family(self.0.family.get());
            bindings::unregister_pernet_subsys(self.0.pernet.get());
        }
    }
}

/// # Safety
///
/// Only for the tables of a [`Family`], like the functions below.
unsafe extern "C" fn run<C: Commands>(_: *mut sk_buff, info: *mut genl_info) -> c_int {
    // SAFETY: netlink lends the request and its header.
    let (info, command) = unsafe { (&*info, (*(*info).genlhdr).cmd) };
    C::run(command, &Request(info)).map_or_else(Error::to_errno, |()| 0)
}

/// # Safety
///
/// See [`run`].
unsafe extern "C" fn dump<C: Commands>(
    buffer: *mut sk_buff,
    state: *mut netlink_callback,
) -> c_int {
    // SAFETY: netlink lends the buffer, and the state with its request. The scratch space of the
    // state is ours, and starts as zeros.
    unsafe {
        let info = bindings::genl_info_dump(state);
        let namespace = Request(&*info).namespace();
        let position = (&raw mut (*state).__bindgen_anon_1).cast::<usize>();
        loop {
            let (port, sequence) = ((*info).snd_portid, (*info).snd_seq);
            let flags = bindings::NLM_F_MULTI as c_int;
            let header =
                bindings::genlmsg_put(buffer, port, sequence, (*info).family, flags, C::DUMP);
            if header.is_null() {
                return EMSGSIZE.to_errno();
            }
            match C::dump(
                namespace,
                ptr::read(position),
                &mut Message(buffer, PhantomData),
            ) {
                Ok(Some(found)) => position.write(found.saturating_add(1)),
                // After `EMSGSIZE`, netlink sends what there is and calls again.
                end => {
                    bindings::genlmsg_cancel(buffer, header);
                    return end.map_or_else(Error::to_errno, |_| 0);
                }
            }
            bindings::genlmsg_end(buffer, header);
        }
    }
}

/// # Safety
///
/// See [`run`].
unsafe extern "C" fn namespace_gone<C: Commands>(net: *mut bindings::net) {
    // SAFETY: The namespace still exists.
    C::namespace_gone(unsafe { NamespaceId::of(net) });
}
