// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask bench`: our module beside the C one.
//!
//! `tools/testing/guest/bench.sh` measures, and prints `result ROW COLUMN VALUE` lines.

mod workload;

use crate::{
    cache::{self, checkout},
    flags,
    guests::{Finished, Fixture, Log},
    lab::Lab,
    machine::{Engine, Machine},
    names::{named, Device, Module, Pair},
    root::Root,
};
use anyhow::{ensure, Context, Result};
use std::{collections::HashMap, process::ExitCode, time::Duration};
use workload::Workload;

const TIMEOUT: Duration = Duration::from_secs(1800);
const VERSIONS: [&str; 4] = ["3", "4.0", "4.1", "4.2"];
const EVENTS: [&str; 5] = [
    "doorbells",
    "completions",
    "registrations",
    "dispatches",
    "switches",
];

named! {
    /// A transport to measure.
    Subject {
        C = "c",
        Rust = "rust",
        /// The C module with our module's default inline sizes.
        CTuned = "c-tuned",
        Tcp = "tcp",
    }
}

named! {
    /// A kind of measurement.
    Table {
        Instructions = "instructions",
        Events = "events",
        Memory = "memory",
    }
}

/// The figures of one table, by subject, row and column.
struct Figures(HashMap<(String, String, String), f64>);

impl Figures {
    fn get(&self, subject: Subject, row: &str, column: &str) -> Result<f64> {
        let key = (subject.to_string(), row.into(), column.into());
        let figure = self.0.get(&key).copied();
        figure.with_context(|| format!("the guest gave no {column} for {row} on {subject}"))
    }
}

struct Bench<'a> {
    lab: Lab<'a>,
    log: Log,
    subjects: Vec<Subject>,
    device: Device,
    version: &'a str,
}

impl Bench<'_> {
    /// Runs a function of the guest's script for each subject, in one boot.
    fn measure(&mut self, machine: &Machine, command: &str) -> Result<Figures> {
        let mut guests = self.lab.boot(machine, &mut self.log)?;
        let mut figures = HashMap::new();
        for subject in &self.subjects {
            eprintln!("[bench] measuring {subject}");
            let fixture = Fixture {
                pair: Pair::both(match subject {
                    Subject::Rust => Module::Rust,
                    _ => Module::C,
                }),
                device: self.device,
                variables: vec![
                    "LAB_FILE=/src/tools/testing/guest/bench.sh".into(),
                    format!("SUBJECT={subject}"),
                    format!("VERS={}", self.version),
                ],
            };
            let finished = guests.run(&fixture, command, TIMEOUT, &mut self.log);
            let output = finished
                .and_then(Finished::success)
                .with_context(|| self.log.hint())?;
            for line in output.lines() {
                if let ["result", row, column, value] = line.split(' ').collect::<Vec<_>>()[..] {
                    figures.insert(
                        (subject.to_string(), row.into(), column.into()),
                        value.parse()?,
                    );
                }
            }
        }
        Ok(Figures(figures))
    }

    /// Prints a figure for each subject, and each other subject's ratio to ours.
    fn compare(&self, title: &str, figures: &Figures, rows: &[String], column: &str) -> Result<()> {
        let mut others = self.subjects.clone();
        others.retain(|&other| other != Subject::Rust && self.subjects.contains(&Subject::Rust));

        print!("\n{title:28}");
        self.subjects
            .iter()
            .for_each(|subject| print!("{subject:>10}"));
        others
            .iter()
            .for_each(|other| print!("{:>14}", format!("{other}/rust")));
        println!();
        for row in rows {
            print!("{row:28}");
            for &subject in &self.subjects {
                print!("{:10.0}", figures.get(subject, row, column)?);
            }
            for &other in &others {
                let ours = figures.get(Subject::Rust, row, column)?;
                print!("{:14.2}", figures.get(other, row, column)? / ours);
            }
            println!();
        }
        Ok(())
    }

    fn print_events(&self, figures: &Figures, rows: &[String]) -> Result<()> {
        print!("\n{:28}", "Per operation, both ends");
        EVENTS.iter().for_each(|event| print!("{event:>14}"));
        println!();
        for row in rows {
            for &subject in &self.subjects {
                print!("{row:18}{subject:10}");
                for event in EVENTS {
                    print!("{:14.1}", figures.get(subject, row, event)?);
                }
                println!();
            }
        }
        Ok(())
    }
}

fn or_default<T: Clone>(chosen: &[T], default: &[T]) -> Vec<T> {
    if chosen.is_empty() { default } else { chosen }.to_vec()
}

pub fn run(flags: &flags::Bench) -> Result<ExitCode> {
    let chosen: Vec<Workload> = flags
        .workload
        .iter()
        .map(|w| w.parse())
        .collect::<Result<_>>()?;
    let tables = or_default(&flags.table, &[Table::Instructions, Table::Events]);
    let version = flags.nfs.as_deref().unwrap_or("4.2");
    let device = flags.device.unwrap_or(Device::Rxe);
    ensure!(
        VERSIONS.contains(&version),
        "`{version}` is not one of: {}",
        VERSIONS.join(", ")
    );

    let [timed, counted] = [
        (Table::Instructions, &workload::TIMED[..]),
        (Table::Events, &workload::COUNTED[..]),
    ]
    .map(|(table, default)| match tables.contains(&table) {
        true => or_default(&chosen, default),
        false => Vec::new(),
    });
    if flags.recipe {
        print!(
            "{}",
            cache::read(checkout().join("tools/testing/guest/bench.fio"))?
        );
        timed
            .iter()
            .for_each(|workload| print!("\n{}", workload.fio_section()));
        return Ok(ExitCode::SUCCESS);
    }

    let machine = Machine {
        engine: Engine::Icount,
        // Each byte that `rep stos` clears would count as an instruction.
        append: vec!["init_on_alloc=0".into()],
        ..Machine::default()
    };
    let root = Root::open()?;
    let mut bench = Bench {
        lab: Lab::new(&root, machine.kernel)?,
        log: Log::create(root.cache.log("bench")?)?,
        subjects: or_default(&flags.module, &[Subject::C, Subject::Rust]),
        device,
        version,
    };
    if bench
        .subjects
        .iter()
        .any(|subject| matches!(subject, Subject::Rust | Subject::CTuned))
    {
        bench.lab.add_rust()?;
    }
    println!("NFSv{version} over {device} on Debian's kernel, emulated by QEMU");

    if !timed.is_empty() || !counted.is_empty() {
        let names = |list: &[Workload]| list.iter().map(Workload::to_string).collect::<Vec<_>>();
        let calls = |function: &str, list: &[Workload]| -> Vec<_> {
            list.iter()
                .map(|workload| format!("; {function} {}", workload.arguments()))
                .collect()
        };
        let command = [calls("instructions", &timed), calls("events", &counted)]
            .concat()
            .concat();
        let figures = bench.measure(&machine, &format!("prepare{command}"))?;
        if !timed.is_empty() {
            bench.compare(
                "Instructions per operation",
                &figures,
                &names(&timed),
                "instructions",
            )?;
        }
        if !counted.is_empty() {
            bench.print_events(&figures, &names(&counted))?;
        }
    }
    if tables.contains(&Table::Memory) {
        let machine = Machine {
            cable: true,
            ..Machine::default()
        };
        let figures = bench.measure(&machine, "memory")?;
        let rows = ["server".into(), "client".into()];
        bench.compare("KiB per idle connection", &figures, &rows, "kibibytes")?;
    }
    Ok(ExitCode::SUCCESS)
}
