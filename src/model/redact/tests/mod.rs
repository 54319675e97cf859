//! Tests of redaction. `text` checks what is masked within one text, and `fields` checks that every
//! field with log text is redacted.

mod fields;
mod text;
