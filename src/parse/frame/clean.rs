//! Removes from a line the escape sequences meant for a terminal, and the prefixes that launchers
//! such as `torchrun`, `srun`, `mpirun` and Ray add, so that rules need to match only the
//! framework's text.

pub const ESCAPE: u8 = 0x1b;
const CURSOR_UP: &[u8] = b"\x1b[A";
/// The first byte of a no-break space in UTF-8. A log that was copied from a web page or a notebook
/// has these in place of spaces.
pub const NO_BREAK_SPACE_START: u8 = 0xc2;

/// How far into a line the end of a host's or a task's name is looked for. Every line pays for
/// this.
const MAX_NAME_BYTES: usize = 64;
/// How far into a line the end of Ray's prefix is looked for.
const MAX_RAY_PREFIX_BYTES: usize = 120;
/// A longer number is not a rank.
const MAX_RANK_DIGITS: usize = 7;

/// For each byte, whether the name of a host or a task may contain it.
const NAME_BYTES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_');
        byte += 1;
    }
    table
};

/// Copies `text` to `plain` without escape sequences and NULs, and with spaces for no-break spaces.
/// Returns whether it ended by moving the cursor up, as a progress bar drawn beneath another one does.
pub fn strip_escapes(mut text: &[u8], plain: &mut Vec<u8>) -> bool {
    plain.clear();
    let mut moved_up = false;
    while let Some(at) = memchr::memchr3(ESCAPE, 0, NO_BREAK_SPACE_START, text) {
        plain.extend_from_slice(&text[..at]);
        let sequence = &text[at..];
        let length_through = |is_last: fn(&u8) -> bool| {
            sequence[2..].iter().position(is_last).map_or(sequence.len(), |end| end + 3)
        };
        let length = match sequence {
            [0, ..] => sequence.iter().take_while(|&&byte| byte == 0).count(),
            [NO_BREAK_SPACE_START, 0xa0, ..] => {
                plain.push(b' ');
                2
            }
            [NO_BREAK_SPACE_START, ..] => {
                plain.push(NO_BREAK_SPACE_START);
                1
            }
            [_, b'[', ..] => length_through(|byte| (0x40..=0x7e).contains(byte)),
            [_, b']', ..] => length_through(|byte| matches!(byte, 0x07 | b'\\')),
            [_, b'(' | b')', _, ..] => 3,
            _ => 1,
        };
        moved_up |= sequence.starts_with(CURSOR_UP) && !plain.trim_ascii().is_empty();
        text = &sequence[length..];
    }
    plain.extend_from_slice(text);
    moved_up
}

/// Returns where a progress bar ends, if another writer's text follows it. A bar prints no newline,
/// so whatever is printed next lands on the same line.
pub fn end_of_bar(text: &[u8]) -> Option<usize> {
    let bar = memchr::memchr(b'|', text).filter(|&at| text[..at].ends_with(b"%"))?;
    let end = bar + memchr::memchr(b']', &text[bar..])? + 1;
    let mut rest = text[end..].trim_ascii_start();
    while let Some(after) = rest.strip_prefix(CURSOR_UP) {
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

/// Like `end_of_bar`, for a bar that shows no percentage, or a log that has lost its carriage
/// returns. The text must directly follow the bar's `[00:05<00:10, 2.00it/s]`.
#[inline]
pub fn end_of_bar_times(text: &[u8]) -> Option<usize> {
    let times = memchr::memchr(b'<', text)?;
    let [.., b':', b'0'..=b'5', b'0'..=b'9'] = text[..times] else { return None };
    let mut end = times + memchr::memchr(b']', &text[times..])? + 1;
    let has_rate = text[times..end].contains(&b'/');
    while text[end..].starts_with(CURSOR_UP) {
        end += CURSOR_UP.len();
    }
    let starts_text =
        |byte: &u8| byte.is_ascii_alphanumeric() || [b'[', b'{', ESCAPE].contains(byte);
    (has_rate && text.get(end).is_some_and(starts_text)).then_some(end)
}

/// A line without its launchers' prefixes, and the rank and node that they name.
pub struct StrippedLine<'a> {
    pub text: &'a [u8],
    /// The rank in the innermost prefix that has one.
    pub rank: Option<u32>,
    pub node: Option<&'a [u8]>,
}

/// Strips a host's or a task's name, and then any number of rank prefixes.
pub fn strip_prefixes(line: &[u8]) -> StrippedLine<'_> {
    let (mut text, mut rank, mut node) = (line, None, None);
    let in_name = |byte: &&u8| NAME_BYTES[usize::from(**byte)];
    let (name, rest) = line.split_at(line.iter().take(MAX_NAME_BYTES).take_while(in_name).count());
    if let Some(message) = after_host(name, rest) {
        text = message;
        node = Some(name);
    } else if let Some(message) = after_task(name, rest) {
        text = message;
    }
    while let Some((rest, prefix_rank)) =
        bracketed(text).or_else(|| slurm_task(text)).or_else(|| ray_actor(text))
    {
        text = rest.strip_prefix(b" ").unwrap_or(rest);
        rank = prefix_rank.or(rank);
    }
    StrippedLine { text, rank, node }
}

/// If a prefix was found, the text after it and the rank that it names.
type AfterPrefix<'a> = Option<(&'a [u8], Option<u32>)>;

fn number(text: &[u8]) -> Option<(u32, &[u8])> {
    crate::util::text::leading_number(text, MAX_RANK_DIGITS)
}

/// Strips `[rank3]:`, `[default3]:`, `[1,3]<stdout>:` and `[rank=3] ||`.
fn bracketed(text: &[u8]) -> AfterPrefix<'_> {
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

/// Strips the ` 7: ` of `srun -l`, which is `P1  7: ` in a heterogeneous job.
fn slurm_task(text: &[u8]) -> AfterPrefix<'_> {
    let task = text.strip_prefix(b"P").and_then(number).map_or(text, |(_, rest)| rest);
    let (rank, rest) = number(task.trim_ascii_start())?;
    matches!(rest, [b':'] | [b':', b' ', ..]).then(|| (&rest[1..], Some(rank)))
}

/// Strips Ray's `(Name pid=12, ip=10.0.0.1)`.
fn ray_actor(text: &[u8]) -> AfterPrefix<'_> {
    let inside = text.strip_prefix(b"(")?;
    let end = memchr::memchr(b')', &inside[..inside.len().min(MAX_RAY_PREFIX_BYTES)])?;
    memchr::memmem::find(&inside[..end], b"pid=").map(|_| (&inside[end + 1..], None))
}

/// Returns the text after pdsh's `node-3: ` or `10.0.0.3: `. The digit distinguishes a host from
/// `loss: ` or `srun: `, and a number after the colon distinguishes a field such as `top1: 0.5`.
fn after_host<'a>(name: &[u8], rest: &'a [u8]) -> Option<&'a [u8]> {
    let message = rest.strip_prefix(b": ")?;
    let is_field = message.first().is_some_and(u8::is_ascii_digit)
        && crate::util::time::parse(message).is_none();
    (name.iter().any(u8::is_ascii_digit) && name[0].is_ascii_lowercase() && !is_field
        || name.iter().filter(|&&byte| byte == b'.').count() == 3)
        .then_some(message)
}

/// Returns the text after a task's name and replica, such as `pretrain/0 `.
fn after_task<'a>(name: &[u8], rest: &'a [u8]) -> Option<&'a [u8]> {
    let (_, rest) = number(rest.strip_prefix(b"/")?)?;
    let message = rest.strip_prefix(b" ")?;
    name.iter().any(u8::is_ascii_lowercase).then_some(message)
}
