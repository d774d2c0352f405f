// SPDX-License-Identifier: GPL-2.0

//! The little that the transport has to know about an RPC Call's own header (RFC 5531 9).

use super::xdr::{Reader, Unpadded};

const RPCSEC_GSS: u32 = 6;

/// The procedure and the service of a GSS Call whose arguments are in the clear (RFC 2203 5).
const GSS_CLEAR_DATA: (u32, u32) = (0, 1);

/// The flavour and the body of a credential or a verifier.
fn authenticator<'a>(reader: &mut Reader<'a>) -> Option<(u32, Reader<'a>)> {
    let (flavor, len) = (reader.word()?, Unpadded::new(reader.word()?)?);
    Some((flavor, Reader(reader.take(len.padded().get() as usize)?)))
}

/// Skips to the credential.
fn credential(call: &[u8]) -> Option<Reader<'_>> {
    call.get(24..).map(Reader)
}

/// Whether a server drops the Call that starts with `call` if too many others overtake it.
pub fn is_sequenced(call: &[u8]) -> bool {
    credential(call).and_then(|mut reader| reader.word()) == Some(RPCSEC_GSS)
}

/// Whether `head` holds a whole Call header, and only plain arguments follow it.
///
/// sunrpc's GSS code takes the header for contiguous, and in some releases a head for no longer
/// than a page.
pub fn precedes_plain_arguments(head: &[u8]) -> bool {
    let plain = || {
        let mut reader = credential(head)?;
        let ((flavor, mut body), _) = (authenticator(&mut reader)?, authenticator(&mut reader)?);
        if flavor != RPCSEC_GSS {
            return Some(true);
        }
        let (_version, procedure, _sequence) = (body.word()?, body.word()?, body.word()?);
        Some((procedure, body.word()?) == GSS_CLEAR_DATA)
    };
    plain().unwrap_or(false)
}
