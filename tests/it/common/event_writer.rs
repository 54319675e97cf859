//! Writes TensorBoard's event files, byte for byte as PyTorch does. Unit tests include this file as
//! `parse::event_file::writer`, so it uses nothing else of the tests or of the crate.

#![allow(dead_code, reason = "the unit tests and the integration tests each use a part")]

/// The name that PyTorch gives the first event file of a process.
pub fn file_name(opened_at: f64, host: &str, pid: u32) -> String {
    format!("events.out.tfevents.{:010}.{host}.{pid}.0", opened_at as u64)
}

/// The bytes of an event file. The default has none, for records to append to an existing file.
#[derive(Clone, Default)]
pub struct EventWriter {
    pub bytes: Vec<u8>,
}

impl EventWriter {
    /// Begins a file with the record that a writer writes when it opens it.
    pub fn open(at: f64) -> Self {
        let mut writer = Self::default();
        writer.event(at, 0, &field(3, b"brain.Event:2"));
        writer
    }

    pub fn scalar(&mut self, at: f64, step: i64, tag: &str, value: f32) -> &mut Self {
        self.value(at, step, tag, &[&[2 << 3 | 5][..], &value.to_le_bytes()].concat())
    }

    /// Writes a `loss` for each of `steps`. The first ends `step_secs` after `start`, and the time
    /// at which the last ends is returned.
    pub fn train(
        &mut self,
        start: f64,
        steps: impl IntoIterator<Item = i64>,
        step_secs: f64,
    ) -> f64 {
        let mut at = start;
        for step in steps {
            at += step_secs;
            self.scalar(at, step, "loss", 10.0 / (step as f32 + 2.0));
        }
        at
    }

    /// Writes a tensor as TensorFlow 2 does, with its type's number and its little-endian elements.
    pub fn tensor(
        &mut self,
        at: f64,
        step: i64,
        tag: &str,
        dtype: u8,
        content: &[u8],
    ) -> &mut Self {
        self.value(at, step, tag, &field(8, &[&[1 << 3, dtype][..], &field(4, content)].concat()))
    }

    pub fn image(&mut self, at: f64, step: i64, tag: &str, size: usize) -> &mut Self {
        self.value(at, step, tag, &field(4, &field(4, &vec![0x89; size])))
    }

    /// Writes a `SessionLog`, whose status is 1 for a start and 3 for a checkpoint.
    pub fn session_log(&mut self, at: f64, step: i64, status: u8, path: &str) -> &mut Self {
        let log = [&[1 << 3, status][..], &field(2, path.as_bytes())].concat();
        self.event(at, step, &field(7, &log))
    }

    /// Writes a summary of one value, whose fields other than the tag are `content`.
    pub fn value(&mut self, at: f64, step: i64, tag: &str, content: &[u8]) -> &mut Self {
        let value = [&field(1, tag.as_bytes()), content].concat();
        self.event(at, step, &field(5, &field(1, &value)))
    }

    /// Writes an event, whose fields other than the time and the step are `content`.
    pub fn event(&mut self, at: f64, step: i64, content: &[u8]) -> &mut Self {
        let step =
            if step == 0 { Vec::new() } else { [vec![2 << 3], varint(step as u64)].concat() };
        self.record(&[&[1 << 3 | 1][..], &at.to_le_bytes(), &step, content].concat())
    }

    pub fn record(&mut self, data: &[u8]) -> &mut Self {
        self.header(data.len() as u64);
        self.bytes.extend(data.iter().chain(&checksum(data)));
        self
    }

    /// Writes only the header of a record, with the right checksum.
    pub fn header(&mut self, length: u64) -> &mut Self {
        self.bytes.extend(length.to_le_bytes().iter().chain(&checksum(&length.to_le_bytes())));
        self
    }
}

/// Encodes a field of a protocol buffer that holds a text or a message.
pub fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(content.len() as u64), content].concat()
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}
