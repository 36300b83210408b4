//! The bytes of a keyed stream so far: in memory while there is room, else in a file with no name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::call::{Buffers, Claim};
use crate::config::Config;
use crate::store::Location;

/// The least that is worth a write to the file.
const SMALLEST_WRITE: usize = 16 << 10;
const LARGEST_READ: usize = 32 << 10;

/// When and where streams leave memory.
pub struct Spill {
    /// Streams spill above this many buffered bytes: half of `max_buffered`, so that they never crowd out requests.
    above: usize,
    directory: PathBuf,
    /// A stream has to be whole in memory to be stored, so those from files take turns.
    pub storing: Semaphore,
}

impl Spill {
    pub fn new(config: &Config) -> Self {
        let directory = match &config.store.location {
            Location::Sqlite(directory) => directory.clone(),
            Location::Memory | Location::Redis(_) => std::env::temp_dir(),
        };
        Self { above: config.server.max_buffered / 2, directory, storing: Semaphore::new(1) }
    }
}

#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
    in_file: usize,
    /// What follows the file's bytes.
    memory: Vec<u8>,
    claim: Option<Claim>,
}

/// A run of a spool's bytes, which can be read after the spool's lock is let go.
pub struct Part {
    /// The file, with the offset and length to read.
    file: Option<(Arc<File>, usize, usize)>,
    memory: Bytes,
}

/// Bytes on their way to the file. They stay readable in memory meanwhile.
pub struct Write {
    file: Option<Arc<File>>,
    offset: usize,
    bytes: Vec<u8>,
}

impl Spool {
    pub fn len(&self) -> usize {
        self.in_file + self.memory.len()
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn push(&mut self, chunk: &[u8], buffers: &Buffers) {
        self.memory.extend_from_slice(chunk);
        self.claim.get_or_insert_with(|| buffers.claim()).resize(self.memory.len());
    }

    /// What should go to the file now. Nothing may be pushed until it is [`Self::written`].
    pub fn due(&self, spill: &Spill, buffers: &Buffers) -> Option<Write> {
        let is_due = self.memory.len() >= SMALLEST_WRITE && (self.has_file() || buffers.held() > spill.above);
        is_due.then(|| Write { file: self.file.clone(), offset: self.in_file, bytes: self.memory.clone() })
    }

    pub fn written(&mut self, file: Arc<File>) {
        *self = Self { file: Some(file), in_file: self.len(), ..Self::default() };
    }

    /// The next bytes from `offset`.
    pub fn part(&self, offset: usize) -> Part {
        self.range(offset, self.len().min(offset + LARGEST_READ))
    }

    pub fn all(&self) -> Part {
        self.range(0, self.len())
    }

    fn range(&self, start: usize, end: usize) -> Part {
        let file = self.file.clone().filter(|_| start < self.in_file);
        let memory = &self.memory[start.saturating_sub(self.in_file)..end.saturating_sub(self.in_file)];
        Part {
            file: file.map(|file| (file, start, end.min(self.in_file) - start)),
            memory: Bytes::copy_from_slice(memory),
        }
    }
}

impl Part {
    pub fn followed_by(self, tail: &[u8]) -> Self {
        Self { memory: [&self.memory, tail].concat().into(), ..self }
    }

    pub async fn read(self) -> io::Result<Bytes> {
        let Some((file, offset, length)) = self.file else { return Ok(self.memory) };
        // Allocated here, since an idle worker thread would keep the memory after it is freed.
        let mut bytes = Vec::with_capacity(length + self.memory.len());
        crate::runtime::cpu::run_for(length, move || {
            bytes.resize(length, 0);
            file.read_exact_at(&mut bytes, offset as u64)?;
            bytes.extend_from_slice(&self.memory);
            Ok(bytes.into())
        })
        .await
    }
}

impl Write {
    pub async fn run(self, spill: &Spill) -> io::Result<Arc<File>> {
        let directory = spill.directory.clone();
        crate::runtime::cpu::run_for(self.bytes.len(), move || {
            let file = self.file.map_or_else(|| tempfile::tempfile_in(directory).map(Arc::new), Ok)?;
            file.write_all_at(&self.bytes, self.offset as u64)?;
            Ok(file)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stream_reads_the_same_from_memory_and_from_its_file() {
        let spill = Spill { above: 100_000, directory: std::env::temp_dir(), storing: Semaphore::new(1) };
        let (mut random, buffers) = (fastrand::Rng::with_seed(1), Buffers::default());
        let (mut spool, mut sent) = (Spool::default(), Vec::new());
        for _ in 0..300 {
            let chunk: Vec<u8> = (0..random.usize(1..5000)).map(|_| random.u8(..)).collect();
            sent.extend_from_slice(&chunk);
            spool.push(&chunk, &buffers);
            if let Some(write) = spool.due(&spill, &buffers) {
                spool.written(write.run(&spill).await.unwrap());
            }
            assert!(buffers.held() <= spill.above);
            let offset = random.usize(..sent.len());
            let part = spool.part(offset).read().await.unwrap();
            assert!(!part.is_empty() && sent[offset..].starts_with(&part));
        }
        assert!(spool.has_file() && spool.all().read().await.unwrap() == sent);
    }
}
