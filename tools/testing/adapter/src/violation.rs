// SPDX-License-Identifier: GPL-2.0

//! The rules that a user of the adapter can break, and the account of those that were broken.
//!
//! A violation fails its work request as on a real adapter. It is also logged and counted, and
//! unless the test has said that it expects that kind, it becomes the test's verdict.

use crate::names::named;
use std::collections::{BTreeMap, BTreeSet};

named! {
    /// A kind of violation. The remote ones are found by the adapter that owns the region.
    Rule {
        Key = "key",
        Bound = "bound",
        Right = "right",
        Pd = "pd",
        RemoteKey = "remote-key",
        RemoteBound = "remote-bound",
        RemoteRight = "remote-right",
        RemotePd = "remote-pd",
        /// DMA outside a live mapping, or against its direction.
        Mapping = "mapping",
        NoReceive = "no-receive",
        /// A Send that is longer than its Receive.
        Length = "length",
        Overrun = "overrun",
        /// A region destroyed under an unretired entry.
        RegionInUse = "region-in-use",
        /// A command or a work request that makes no sense.
        Malformed = "malformed",
    }
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

pub type Checked<T = ()> = Result<T, Violation>;

/// Returns a [`Violation`] of a rule unless a condition holds.
macro_rules! require {
    ($condition:expr, $rule:ident, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::violation::Rule::$rule.broken(format!($($detail)+)));
        }
    };
}
pub(crate) use require;

impl Rule {
    pub fn broken(self, detail: String) -> Violation {
        Violation { rule: self, detail }
    }
}

impl Violation {
    /// The same violation, committed against the peer's region.
    pub fn remote(mut self) -> Self {
        self.rule = match self.rule {
            Rule::Key => Rule::RemoteKey,
            Rule::Bound => Rule::RemoteBound,
            Rule::Right => Rule::RemoteRight,
            Rule::Pd => Rule::RemotePd,
            other => other,
        };
        self
    }
}

/// How many violations of each kind are logged in one test.
const LOGGED: u64 = 20;

/// One test's violations, on all functions.
#[derive(Default)]
pub struct Violations {
    pub expected: BTreeSet<Rule>,
    /// The first that was not expected.
    pub verdict: Option<String>,
    counts: BTreeMap<Rule, u64>,
}

impl Violations {
    pub fn record(&mut self, place: &str, Violation { rule, detail }: Violation) {
        let expected = self.expected.contains(&rule);
        let count = self.counts.entry(rule).or_default();
        *count += 1;
        if *count <= LOGGED {
            let note = if expected { "expected " } else { "" };
            println!("adapter: {note}violation on {place}: {rule}: {detail}");
        }
        if !expected && self.verdict.is_none() {
            self.verdict = Some(format!("{rule}: {detail}"));
        }
    }

    pub fn count(&self, rule: Rule) -> u64 {
        self.counts.get(&rule).copied().unwrap_or(0)
    }
}
