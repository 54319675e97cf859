//! Finds the positions in a text where a secret could be, whatever it looks like: the arguments of
//! a command, the credentials and query of a URL, and the value of an assignment.
//!
//! Each rule reads the same unmasked text and adds byte ranges, so their order does not matter.

use std::ops::Range;

use super::TextForm;
use super::secret_names::{Secrecy, is_secret_value, secrecy};

type HiddenRanges = Vec<Range<usize>>;

const QUOTES: [char; 3] = ['\'', '"', '`'];
/// Punctuation that may follow a word without being part of it.
const CLOSING_PUNCTUATION: [char; 10] = ['\'', '"', '`', ')', ']', '}', '>', ',', ';', '.'];

/// Returns the byte ranges of `text` to hide. They may overlap, and are in no order.
pub fn find(form: TextForm, text: &str) -> HiddenRanges {
    let mut hidden = HiddenRanges::new();
    // Every rule needs one of these bytes, and most names and paths have none.
    if !text.bytes().any(|byte| matches!(byte, b' ' | b'=' | b':' | b'@' | b'?' | b'\'' | b'"')) {
        return hidden;
    }
    hide_command_line(form, text, &mut hidden);
    for (start, word) in words(text) {
        hide_url_credentials(form, text, (start, word), &mut hidden);
        hide_url_query(form, (start, word), &mut hidden);
    }
    let remote_options = if form == TextForm::Line { None } else { rclone_options(text) };
    hide_assigned_values(
        form,
        text,
        remote_options.as_ref().map_or(0, |options| options.end + 1),
        &mut hidden,
    );
    hidden.extend(remote_options);
    if form != TextForm::Path {
        hide_words_after_secret_names(text, &mut hidden);
        hide_byte_strings(text, &mut hidden);
    }
    hidden
}

/// Returns each word of `text`, after its byte offset.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    split_with_offsets(text, " ").filter(|(_, word)| !word.is_empty())
}

/// Like `str::split`, but also returns each piece's byte offset.
fn split_with_offsets<'a>(
    text: &'a str,
    separator: &'a str,
) -> impl Iterator<Item = (usize, &'a str)> {
    text.split(separator).scan(0, move |start, piece| {
        Some((std::mem::replace(start, *start + piece.len() + separator.len()), piece))
    })
}

/// Hides all the arguments of a command, because any of them may be a password.
fn hide_command_line(form: TextForm, text: &str, hidden: &mut HiddenRanges) {
    /// What follows the quoted command in the errors of Python's `subprocess`.
    const SUBPROCESS_ENDINGS: [&str; 3] =
        ["' returned non-zero exit", "' timed out after", "' died with"];
    let after_program = if form == TextForm::Line { after_program(text) } else { None };
    let Some(start) = after_program.into_iter().chain(after_first_option(text)).min() else {
        return;
    };
    let arguments = text[start..].trim_start_matches([' ', '=']);
    let start = text.len() - arguments.len();
    let length = SUBPROCESS_ENDINGS.iter().find_map(|ending| arguments.rfind(ending));
    hidden.push(start..start + length.unwrap_or(arguments.len()));
}

/// Returns the offset after the first `--name` or `-x`. The option's name stays visible, because
/// errors often recommend an option.
fn after_first_option(text: &str) -> Option<usize> {
    text.match_indices('-').find_map(|(start, _)| {
        if !text[..start].ends_with([' ', '\'', '"', '`', '[', '(']) && start > 0 {
            return None;
        }
        let name = text[start..].trim_start_matches('-');
        let name_start = text.len() - name.len();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let name = &name[..name.bytes().take_while(is_in_name).count()];
        let is_option = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && !["inf", "nan"].contains(&name.trim_end_matches('.'));
        // A short option's value may follow with no space, as in `-phunter2`.
        is_option.then(|| name_start + if name_start == start + 1 { 1 } else { name.len() })
    })
}

/// Returns the offset after a program's name, which finds command lines that have no option.
fn after_program(text: &str) -> Option<usize> {
    const PROGRAMS: [&str; 13] = [
        "python", "torchrun", "bash", "sh", "curl", "wget", "docker", "git", "ssh", "sshpass",
        "mysql", "psql", "login",
    ];
    let mut previous = "";
    words(text).find_map(|(start, word)| {
        let is_announced = match std::mem::replace(&mut previous, word) {
            "Command" | "command" | "cmd" => word.starts_with(['\'', '"', '`', '[', '(']),
            "Command:" | "command:" | "cmd:" | "dumped)" => true,
            // A shell pads its verdict on a process with spaces, and then quotes the command.
            "Killed" | "Terminated" | "Aborted" | "fault" => text[..start].ends_with("  "),
            _ => false,
        };
        let name = word.rsplit(['/', '\'', '"', '`']).next().unwrap_or(word);
        let name = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.');
        let is_program = PROGRAMS.contains(&name) && !word.ends_with('.');
        (is_announced || is_program).then_some(start + word.len())
    })
}

/// Hides the `user:password` of a URL. A password may contain `/`, `?` or `@`, so the credentials
/// extend to the last `@`.
fn hide_url_credentials(
    form: TextForm,
    text: &str,
    (start, word): (usize, &str),
    hidden: &mut HiddenRanges,
) {
    // In Azure a container's name precedes the `@`:
    // `abfss://container@account.dfs.core.windows.net`.
    let names_container = word.starts_with("abfs") || word.starts_with("wasb");
    for (offset, address) in split_with_offsets(word, "://") {
        let (has_scheme, start) = (offset > 0, start + offset);
        let authority = address.split('/').next().unwrap_or(address);
        let after_colon = authority.split_once(':').map(|(_, rest)| rest);
        if let Some(at) = address.rfind('@') {
            // In a name or a path, `recall@10` and `/Users/me@example.com/run` are not credentials.
            let is_credential = form == TextForm::Line
                || authority.find(':').is_some_and(|colon| colon < at)
                || (has_scheme && authority.contains('@') && !names_container);
            let opening = address.len() - address.trim_start_matches(['\'', '"', '(', '<']).len();
            hidden.extend(is_credential.then_some(start + opening..start + at));
        } else if has_scheme && !address.starts_with('[') && after_colon.is_some_and(is_not_a_port)
        {
            // The password has a space in it, or the text was cut before the `@`.
            hidden.push(start..start + text[start..].find('@').unwrap_or(authority.len()));
        }
    }
}

/// Returns whether the text after the colon in `host:…` is something other than a port, and so may
/// be a password.
fn is_not_a_port(after_colon: &str) -> bool {
    let first = after_colon.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    first.parse::<u16>().is_err() && !after_colon.trim_end_matches(CLOSING_PUNCTUATION).is_empty()
}

/// Hides a URL's query and fragment, except for the parameters in `KEPT_NUMBERS`.
fn hide_url_query(form: TextForm, (start, word): (usize, &str), hidden: &mut HiddenRanges) {
    /// Numeric parameters that distinguish one checkpoint from another.
    const KEPT_NUMBERS: [&str; 4] = ["step", "epoch", "version", "generation"];
    let word =
        if form == TextForm::Line { word.trim_end_matches(CLOSING_PUNCTUATION) } else { word };
    let Some(mark) = word.find(|c| c == '?' || c == '#' && word.contains("://")) else { return };
    let query_start = start + mark + 1;
    let mut previous_end = None;
    for (offset, parameter) in split_with_offsets(&word[mark + 1..], "&") {
        let is_kept = parameter.split_once('=').is_some_and(|(name, value)| {
            KEPT_NUMBERS.contains(&name) && value.parse::<u64>().is_ok()
        });
        let (start, end) = (query_start + offset, query_start + offset + parameter.len());
        hidden.extend((!is_kept).then_some(previous_end.unwrap_or(start)..end));
        previous_end = (!is_kept).then_some(end);
    }
}

/// Returns the range of the options in an rclone path, `remote,name=value,name=value:bucket/path`.
/// They are mostly credentials.
fn rclone_options(text: &str) -> Option<Range<usize>> {
    let is_name =
        |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    let (remote, rest) = text.split_once(',')?;
    let is_remote = is_name(remote.trim_start_matches(':')) && is_name(rest.split_once('=')?.0);
    let start = remote.len() + 1;
    is_remote.then_some(start..start + rest.rfind(':')?)
}

/// If the text before `start` shows that a secret is at that offset of `word`, returns the offset
/// at which the secret ends.
pub fn end_of_secret_at(word: &str, start: usize) -> Option<usize> {
    if let Some(options) = rclone_options(word).filter(|options| options.contains(&start)) {
        return Some(options.end);
    }
    let before_sign = word[..start].trim_end_matches(QUOTES).strip_suffix('=')?;
    let name = Assignment::at(word, before_sign.len())?.name;
    // In S3, `key=` precedes an object's path.
    if is_common_word(name) { None } else { secrecy(name).map(|_| word.len()) }
}

/// A `name=value` or `name: value`.
struct Assignment<'a> {
    name: &'a str,
    /// Where the value starts, inside its quotes if it has any.
    value_start: usize,
    quote: Option<char>,
    /// Whether it is written as in code or data. If not, it may be prose, as in `Error: no space`.
    is_code: bool,
}

impl<'a> Assignment<'a> {
    /// Parses the assignment around the `=` or `:` at the offset `sign`. Returns `None` if the sign
    /// is part of an operator such as `==`, `::` or `://`.
    fn at(text: &'a str, sign: usize) -> Option<Self> {
        const MAX_NAME_LENGTH: usize = 64;
        let (before, after) = (&text[..sign], &text[sign + 1..]);
        let is_equals = text.as_bytes()[sign] == b'=';
        let is_other_operator = if is_equals {
            before.ends_with(['=', '!', '<', '>']) || after.starts_with(['=', '>'])
        } else {
            before.ends_with(':') || after.starts_with(':') || after.starts_with("//")
        };
        if is_other_operator {
            return None;
        }
        let unquoted = before.trim_end().trim_end_matches(['\'', '"', '\\']);
        let is_name_quoted = unquoted.len() < before.trim_end().len();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let length = unquoted.bytes().rev().take(MAX_NAME_LENGTH).take_while(is_in_name).count();
        let value = after.trim_start();
        let quote = value.trim_start_matches('\\').chars().next().filter(|c| QUOTES.contains(c));
        let value = if quote.is_some() { &value.trim_start_matches('\\')[1..] } else { value };
        let is_code = if is_equals {
            quote.is_some() || !after.starts_with(' ')
        } else {
            is_name_quoted && quote.is_some()
        };
        let (name, value_start) = (&unquoted[unquoted.len() - length..], text.len() - value.len());
        Some(Self { name, value_start, quote, is_code })
    }

    fn secrecy(&self) -> Option<Secrecy> {
        if self.is_code || !is_common_word(self.name) { secrecy(self.name) } else { None }
    }
}

/// Returns whether a secret's name is also an ordinary word, as in "forward pass" or "missing key".
fn is_common_word(word: &str) -> bool {
    ["key", "pass", "signature"].iter().any(|common| word.eq_ignore_ascii_case(common))
}

/// Hides the values of assignments from the offset `from` on.
///
/// In a line, every value that is written as code is hidden unless `is_harmless` accepts it. In
/// other forms, where `epoch=3` and `optimizer=adam` are usual, a value is hidden only if its name
/// suggests a secret.
fn hide_assigned_values(form: TextForm, text: &str, from: usize, hidden: &mut HiddenRanges) {
    // A connection string such as `Server=db;Uid=bob` is not an ordinary name or path.
    let hides_by_default = form == TextForm::Line || text.contains(';');
    let mut hidden_to = 0;
    for (sign, _) in text.match_indices(['=', ':']).filter(|(sign, _)| *sign >= from) {
        let Some(assignment) = Assignment::at(text, sign) else { continue };
        let (start, value) = (assignment.value_start, &text[assignment.value_start..]);
        let is_secret = assignment.secrecy().is_some_and(|secrecy| is_secret_value(secrecy, value));
        let is_unknown = hides_by_default && assignment.is_code && sign >= hidden_to;
        if !is_secret && (!is_unknown || is_harmless(assignment.name, value)) {
            continue;
        }
        let length = match assignment.quote {
            Some(quote) => quoted_length(value, quote),
            None if form == TextForm::Path => value.find(['/', '&']).unwrap_or(value.len()),
            // Nothing shows where a password with spaces in it ends.
            None if is_secret => value.len(),
            None => {
                value.split(' ').next().unwrap_or(value).trim_end_matches(CLOSING_PUNCTUATION).len()
            }
        };
        hidden_to = start + length;
        hidden.push(start..hidden_to);
        if hidden_to == text.len() {
            return;
        }
    }
}

/// Returns the length of `text` up to the first unescaped `quote`, or its whole length if there is
/// none.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut quotes = text.match_indices(quote).map(|(index, _)| index);
    quotes.find(|index| !text[..*index].ends_with('\\')).unwrap_or(text.len())
}

/// Returns whether an assignment can be shown: `rest` starts with a number or a constant, or `name`
/// is one that error messages commonly use, as in `WorkNCCL(SeqNum=8, OpType=ALLREDUCE)`.
fn is_harmless(name: &str, rest: &str) -> bool {
    const HARMLESS_NAMES: [&str; 26] = [
        "backend",
        "blocking",
        "conf",
        "debug",
        "device",
        "dtype",
        "error",
        "event",
        "exception",
        "file",
        "host",
        "hostname",
        "identity",
        "ip",
        "level",
        "message",
        "mode",
        "msg",
        "node",
        "optype",
        "reason",
        "run",
        "signal",
        "state",
        "status",
        "type",
    ];
    const CONSTANTS: [&str; 7] = ["", "true", "false", "none", "null", "nan", "inf"];
    const UNITS: [&str; 12] =
        ["", "%", "s", "ms", "us", "b", "kb", "mb", "gb", "kib", "mib", "gib"];
    let is_among =
        |all: &[&str], word: &str| all.iter().any(|known| word.eq_ignore_ascii_case(known));
    let value = rest.trim_start_matches(['(', '[']);
    let value = value.split([' ', ',', ';', ')', ']', '}']).next().unwrap_or(value);
    let value = value.trim_end_matches(CLOSING_PUNCTUATION).trim_end_matches(':');
    let number = value.trim_end_matches(|last: char| last.is_ascii_alphabetic() || last == '%');
    is_among(&HARMLESS_NAMES, name.rsplit(['_', '-', '.']).next().unwrap_or(name))
        || is_among(&CONSTANTS, value)
        || (number.parse::<f64>().is_ok() && is_among(&UNITS, &value[number.len()..]))
}

/// Hides secrets in prose, as in "password is hunter2", "Bearer abc" and "API key 'abc'".
fn hide_words_after_secret_names(text: &str, hidden: &mut HiddenRanges) {
    let (mut announced, mut previous) = (None, "");
    for (start, word) in words(text).filter(|(_, word)| !["is", "was", "of"].contains(word)) {
        let is_plain = word.trim_end_matches([',', '.', ':']).chars().all(char::is_alphabetic);
        let value = word.trim_end_matches(CLOSING_PUNCTUATION);
        match announced {
            Some(Secrecy::Certain) if word.starts_with(['\'', '"', '(', '[', '{']) => {
                return hidden.push(start..text.len());
            }
            Some(Secrecy::Likely) if is_plain => {}
            Some(secrecy) if is_secret_value(secrecy, value) => {
                hidden.push(start..start + value.len())
            }
            _ => {}
        }
        let name = word.rsplit(['\'', '"', '(', '/', '=']).next().unwrap_or(word);
        announced = match name {
            "Basic" => Some(Secrecy::Certain),
            _ if !name.ends_with(|last: char| last.is_ascii_alphabetic()) => None,
            // "key" alone is an ordinary word, but "API key" and "access key" name secrets.
            _ if is_common_word(name) => {
                secrecy(&[previous, name].concat()).filter(|both| *both == Secrecy::Certain)
            }
            _ => secrecy(name),
        };
        previous = word;
    }
}

/// Hides the content of Python's `b'...'`, which is data such as a header or a body, and never an
/// explanation.
fn hide_byte_strings(text: &str, hidden: &mut HiddenRanges) {
    for (index, quote) in text.char_indices().filter(|(_, c)| matches!(c, '\'' | '"')) {
        let before = text[..index].strip_suffix('b');
        if before.is_some_and(|prefix| {
            prefix.is_empty() || prefix.ends_with([' ', '(', '[', '{', '=', ':'])
        }) {
            hidden.push(index + 1..index + 1 + quoted_length(&text[index + 1..], quote));
        }
    }
}
