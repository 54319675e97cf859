//! Derives a job's name from its command line, for when `--job` is not given.

use std::ffi::OsString;
use std::path::Path;

const SCRIPT_EXTENSIONS: [&str; 7] = ["py", "sh", "bash", "ipynb", "jl", "R", "lua"];

/// Returns the name of the first script, else that of the module in `python -m`, else the
/// program's.
pub fn from_command(words: &[OsString]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let file_name = |word: &str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let script = words.iter().find(|word| {
        let extension = Path::new(word.as_ref()).extension();
        !word.contains([' ', '\n', '='])
            && SCRIPT_EXTENSIONS.iter().any(|&known| extension == Some(known.as_ref()))
    });
    let module = || {
        let mut from_python =
            words.iter().skip_while(|word| !file_name(word).starts_with("python"));
        from_python.find(|word| *word == "-m").and_then(|_| from_python.next())
    };
    file_name(script.or_else(module).unwrap_or(&words[0]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_is_named_after_what_the_user_wrote_and_not_its_launcher() {
        for (words, want) in [
            ("python|-u|tools/train.py|configs/big.py", "train.py"),
            ("python3|-m|torch.distributed.run|--nnodes|2|pretrain.py", "pretrain.py"),
            ("uv|run|python|-m|llama.train|--config=big.py", "llama.train"),
            ("./bin/trainer|-m|large", "trainer"),
            ("sh|-c|cd work; python a.py", "sh"),
        ] {
            assert_eq!(
                super::from_command(&words.split('|').map(Into::into).collect::<Vec<_>>()),
                want
            );
        }
    }
}
