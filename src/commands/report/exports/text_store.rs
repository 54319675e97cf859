//! Keeps the text of an export's records until they have been sorted: in memory while there is
//! little, and otherwise in a temporary file that has no name.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

/// Text moves to the file whenever this much is in memory.
const MAX_MEMORY_BYTES: usize = 32 << 20;

/// Where a text is in the store. It is packed because there is one for each line of an export.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct StoredText {
    offset: u64,
    length: u32,
}

impl StoredText {
    pub fn length(self) -> usize {
        self.length as usize
    }

    /// A number that is higher for each text that was added later.
    pub fn order(self) -> u64 {
        self.offset
    }
}

#[derive(Default)]
pub struct TextStore {
    file: Option<File>,
    bytes_in_file: u64,
    /// The texts that follow those in the file.
    newest: Vec<u8>,
}

impl TextStore {
    /// `text` must be shorter than 4 GiB.
    pub fn add(&mut self, text: &[u8]) -> io::Result<StoredText> {
        if self.newest.len() + text.len() >= MAX_MEMORY_BYTES {
            self.move_to_file()?;
        }
        let offset = self.bytes_in_file + self.newest.len() as u64;
        self.newest.extend_from_slice(text);
        // This gives an empty text its own offset too.
        self.newest.push(b'\n');
        Ok(StoredText { offset, length: text.len() as u32 })
    }

    fn move_to_file(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&self.newest)?;
        self.bytes_in_file += self.newest.len() as u64;
        self.newest.clear();
        Ok(())
    }

    /// Replaces the contents of `out` with the text.
    pub fn read(&self, text: StoredText, out: &mut Vec<u8>) -> io::Result<()> {
        out.resize(text.length(), 0);
        match (text.offset.checked_sub(self.bytes_in_file), &self.file) {
            (None, Some(file)) => file.read_exact_at(out, text.offset)?,
            (start, _) => {
                out.copy_from_slice(&self.newest[start.unwrap_or(0) as usize..][..text.length()])
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_come_back_from_the_file_and_from_memory() {
        let texts = [vec![b'a'; 9], vec![], vec![b'b'; MAX_MEMORY_BYTES], vec![b'c'; 5], vec![]];
        let mut store = TextStore::default();
        let stored: Vec<_> = texts.iter().map(|text| store.add(text).unwrap()).collect();
        assert_eq!(store.newest.len(), 7);
        assert!(stored.is_sorted_by(|one, next| one.order() < next.order()));
        let mut out = Vec::new();
        for (text, stored) in texts.iter().zip(stored) {
            store.read(stored, &mut out).unwrap();
            assert!(out == *text);
        }
    }
}
