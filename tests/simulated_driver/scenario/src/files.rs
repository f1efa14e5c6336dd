//! The files beside a copy of the library: its scenario, its journal and its tally of faults.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process;

use crate::Scenario;

/// One line of the journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The process that made the call.
    pub pid: u32,
    /// An OpenCL name, [`LOAD`](crate::LOAD) or [`EXIT`](crate::EXIT).
    pub call: String,
}

/// The files of one copy of the library, as both the driver and a test reach them.
#[derive(Clone, Debug)]
pub struct Files {
    library: PathBuf,
}

impl Files {
    /// The files that belong to `library`.
    pub fn beside(library: impl Into<PathBuf>) -> Self {
        Self { library: library.into() }
    }

    /// The library itself.
    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Where the scenario is kept.
    pub fn scenario_path(&self) -> PathBuf {
        self.with_suffix(".json")
    }

    /// Reads and checks the scenario.
    pub fn read_scenario(&self) -> io::Result<Scenario> {
        let scenario: Scenario = serde_json::from_slice(&fs::read(self.scenario_path())?)?;
        scenario.check().map_err(io::Error::other)?;
        Ok(scenario)
    }

    /// Adds a line to the journal, in one write so that processes cannot interleave.
    pub fn record(&self, call: &str) -> io::Result<()> {
        let mut journal = File::options().append(true).create(true).open(self.journal_path())?;
        journal.write_all(format!("{} {call}\n", process::id()).as_bytes())
    }

    /// Claims one of the `limit` strikes that all processes share for the fault at `index`.
    pub fn claim_strike(&self, index: usize, limit: u64) -> io::Result<bool> {
        let mut tally = File::options().read(true).append(true).create(true).open(self.tally())?;
        while gpuhost_system::files::try_lock(&tally).is_err() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let mut strikes = String::new();
        tally.read_to_string(&mut strikes)?;
        let spent = strikes.lines().filter(|line| line.parse() == Ok(index)).count();
        let claimed = (spent as u64) < limit;
        if claimed {
            tally.write_all(format!("{index}\n").as_bytes())?;
        }
        Ok(claimed)
    }

    /// Takes the one context of the device with this name, until the file is closed.
    pub fn claim_context(&self, device: &str) -> Option<File> {
        let file = File::create(self.with_suffix(&format!(".context-{device}"))).ok()?;
        file.try_lock().ok().map(|()| file)
    }

    /// Writes the scenario, whose faults start with all their strikes.
    pub(crate) fn write_scenario(&self, scenario: &Scenario) -> io::Result<()> {
        scenario.check().map_err(|problem| io::Error::new(io::ErrorKind::InvalidInput, problem))?;
        self.replace(&self.scenario_path(), &serde_json::to_vec_pretty(scenario)?)?;
        fs::write(self.tally(), "")
    }

    /// Renames a new file into place, so that running processes keep the old one whole.
    pub(crate) fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let draft = self.with_suffix(".new");
        fs::write(&draft, contents)?;
        // Windows lets a loaded library be moved away, and not be replaced.
        fs::rename(&draft, path).or_else(|_| {
            fs::rename(path, self.with_suffix(&format!(".{:x}", gpuhost_system::unique())))?;
            fs::rename(draft, path)
        })
    }

    pub(crate) fn read_journal(&self) -> io::Result<Vec<Record>> {
        let parse = |line: &str| {
            let (pid, call) = line.split_once(' ')?;
            Some(Record { pid: pid.parse().ok()?, call: call.to_owned() })
        };
        fs::read_to_string(self.journal_path())?
            .lines()
            .map(|line| parse(line).ok_or_else(|| io::Error::other(format!("bad record: {line}"))))
            .collect()
    }

    pub(crate) fn clear_journal(&self) -> io::Result<()> {
        fs::write(self.journal_path(), "")
    }

    fn journal_path(&self) -> PathBuf {
        self.with_suffix(".log")
    }

    fn tally(&self) -> PathBuf {
        self.with_suffix(".strikes")
    }

    fn with_suffix(&self, suffix: &str) -> PathBuf {
        let mut path = self.library.clone().into_os_string();
        path.push(suffix);
        path.into()
    }
}
