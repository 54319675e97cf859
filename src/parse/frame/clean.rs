//! Removes what terminals and launchers add to a line.

pub const ESCAPE: u8 = 0x1b;

/// Those that the name of a host or a task may hold.
const NAME_BYTES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_');
        byte += 1;
    }
    table
};

/// Copies `text` to `plain` without escape sequences and NULs. Returns whether it ended by moving
/// the cursor up, as a progress bar drawn beneath another one does.
pub fn strip_escapes(mut text: &[u8], plain: &mut Vec<u8>) -> bool {
    plain.clear();
    let mut moved_up = false;
    while let Some(at) = memchr::memchr2(ESCAPE, 0, text) {
        plain.extend_from_slice(&text[..at]);
        let sequence = &text[at..];
        let through = |is_last: fn(&u8) -> bool| {
            sequence[2..].iter().position(is_last).map_or(sequence.len(), |end| end + 3)
        };
        let length = match sequence {
            [0, ..] => sequence.iter().take_while(|&&byte| byte == 0).count(),
            [_, b'[', ..] => through(|byte| (0x40..=0x7e).contains(byte)),
            [_, b']', ..] => through(|byte| matches!(byte, 0x07 | b'\\')),
            [_, b'(' | b')', _, ..] => 3,
            _ => 1,
        };
        moved_up |= sequence.starts_with(b"\x1b[A") && !plain.trim_ascii().is_empty();
        text = &sequence[length..];
    }
    plain.extend_from_slice(text);
    moved_up
}

/// Where a progress bar ends, if another writer's text follows it. A bar prints no newline, so
/// whatever comes next is glued to it.
pub fn end_of_bar(text: &[u8]) -> Option<usize> {
    let bar = memchr::memchr(b'|', text).filter(|&at| text[..at].ends_with(b"%"))?;
    let end = bar + memchr::memchr(b']', &text[bar..])? + 1;
    let mut rest = text[end..].trim_ascii_start();
    while let Some(after) = rest.strip_prefix(b"\x1b[A") {
        rest = after;
    }
    (!rest.is_empty()).then(|| {
        if rest.len() == text[end..].trim_ascii_start().len() {
            end
        } else {
            text.len() - rest.len()
        }
    })
}

/// A line without its launchers' prefixes, and what they said.
pub struct Bare<'a> {
    pub text: &'a [u8],
    /// As the innermost one names it.
    pub rank: Option<u32>,
    pub node: Option<&'a [u8]>,
}

pub fn strip_prefixes(line: &[u8]) -> Bare<'_> {
    let (mut text, mut rank, mut node) = (line, None, None);
    let in_name = |byte: &&u8| NAME_BYTES[usize::from(**byte)];
    let (name, rest) = line.split_at(line.iter().take(64).take_while(in_name).count());
    if let Some(message) = after_host(name, rest) {
        (text, node) = (message, Some(name));
    } else if let Some(message) = after_task(name, rest) {
        text = message;
    }
    while let Some((rest, named)) =
        bracketed(text).or_else(|| slurm_task(text)).or_else(|| actor(text))
    {
        (text, rank) = (rest.strip_prefix(b" ").unwrap_or(rest), named.or(rank));
    }
    Bare { text, rank, node }
}

type Stripped<'a> = Option<(&'a [u8], Option<u32>)>;

fn number(text: &[u8]) -> Option<(u32, &[u8])> {
    crate::util::text::digits(text, 7)
}

/// `[rank3]:`, `[default3]:`, `[1,3]<stdout>:` and `[rank=3] ||`.
fn bracketed(text: &[u8]) -> Stripped<'_> {
    let inside = text.strip_prefix(b"[")?;
    if let Some((rank, rest)) = inside.strip_prefix(b"rank=").and_then(number) {
        let rest = rest.strip_prefix(b"]")?;
        return Some((rest.strip_prefix(b" ||").unwrap_or(rest), Some(rank)));
    }
    let role = inside.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    let (first, rest) = number(&inside[role..])?;
    if let Some(rest) = rest.strip_prefix(b"]:") {
        return Some((rest, Some(first)));
    }
    let (rank, rest) = number(rest.strip_prefix(b",")?)?;
    Some((
        rest.strip_prefix(b"]<stdout>:").or_else(|| rest.strip_prefix(b"]<stderr>:"))?,
        Some(rank),
    ))
}

/// `srun -l` gives ` 7: `, and `P1  7: ` in a heterogeneous job.
fn slurm_task(text: &[u8]) -> Stripped<'_> {
    let task = text.strip_prefix(b"P").and_then(number).map_or(text, |(_, rest)| rest);
    let (rank, rest) = number(task.trim_ascii_start())?;
    matches!(rest, [b':'] | [b':', b' ', ..]).then(|| (&rest[1..], Some(rank)))
}

/// `(Name pid=12, ip=10.0.0.1)`.
fn actor(text: &[u8]) -> Stripped<'_> {
    let inside = text.strip_prefix(b"(")?;
    let end = memchr::memchr(b')', &inside[..inside.len().min(120)])?;
    memchr::memmem::find(&inside[..end], b"pid=").map(|_| (&inside[end + 1..], None))
}

/// pdsh's `node-3: `. The digit is what tells a host from `loss: ` or `srun: `.
fn after_host<'a>(name: &[u8], rest: &'a [u8]) -> Option<&'a [u8]> {
    let message = rest.strip_prefix(b": ")?;
    let is_field = message.first().is_some_and(u8::is_ascii_digit)
        && crate::util::time::parse(message).is_none();
    (name.iter().any(u8::is_ascii_digit) && name[0].is_ascii_lowercase() && !is_field
        || name.iter().filter(|&&byte| byte == b'.').count() == 3)
        .then_some(message)
}

/// A task's name and its replica: `pretrain/0 `.
fn after_task<'a>(name: &[u8], rest: &'a [u8]) -> Option<&'a [u8]> {
    let (_, rest) = number(rest.strip_prefix(b"/")?)?;
    rest.strip_prefix(b" ").filter(|_| name.iter().any(u8::is_ascii_lowercase))
}
