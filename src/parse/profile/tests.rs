//! Tests the profile format on the kinds of line that frameworks print, and the errors for invalid
//! profiles.

use std::sync::Arc;

use super::*;
use crate::ledger::View;
use crate::ledger::tests::script::{account, assert_times, only_job};
use crate::model::event::Reason;
use crate::model::snapshot::{AccountedJob, Category, Seconds};
use crate::platform::profile_dir::read_profile;

/// Compiles the built-in profiles and `yaml`, whose file is named `mine.yaml`.
fn library(yaml: &str) -> Result<Library> {
    let mut profiles = Profile::built_in();
    profiles.push(Profile::parse("mine.yaml", yaml)?);
    Library::new(profiles, None)
}

/// Returns the job that a profile with `rules` finds in `log`. Each line of `log` starts with the
/// second at which the container runtime received it.
fn job(rules: &str, log: &str) -> AccountedJob {
    let library = Arc::new(library(&format!("name: mine\nrules:\n{rules}")).unwrap());
    let record = |line: &str| {
        let (second, text) = line.trim_start().split_once(' ').unwrap();
        format!(
            "{} stdout F {text}\n",
            crate::util::time::to_timestamp(1e9 + second.parse::<f64>().unwrap())
        )
    };
    only_job(account(
        &library,
        [("train.log", log.split('\n').map(record).collect::<String>().as_str())],
        View::AsOfLastLine,
    ))
}

#[test]
fn every_built_in_rule_has_examples_that_pass() {
    let profiles: Vec<_> =
        BUILT_IN.iter().map(|(origin, _)| read_profile(origin.as_ref()).unwrap()).collect();
    for profile in &profiles {
        assert!(profile.origin.ends_with(&format!("/{}.yaml", profile.name())));
        assert!(
            profile.spec.rules.iter().all(|rule| !rule.examples.is_empty()),
            "{}",
            profile.origin
        );
    }
    let count = profiles.len();
    let library = Library::new(profiles, None).unwrap();
    assert_eq!(library.profiles.len() + library.tag_profiles.all.len(), count);
}

#[test]
fn the_profiles_in_the_manual_load() {
    let manual = include_str!("../../../docs/reference/profiles.md");
    let blocks: Vec<_> =
        manual.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(blocks.len() > 3);
    for block in blocks {
        let whole = if block.starts_with("name:") {
            block.to_owned()
        } else {
            format!("name: mine\nrules:\n{block}")
        };
        library(&whole).unwrap();
    }
}

#[test]
fn fields_are_read_in_any_order_and_any_common_spelling() {
    let rules = "- {event: step, contains: step, fields: {step: step, loss: loss, tps: tps, mfu: mfu}, units: {mfu: percent}}";
    for line in [
        "val loss 9 | train step 20 | loss 6.5 | tps 3177 | mfu 25",
        "step: 20  loss:  6.5  tps: 3,177  mfu: 25.00%",
        "mfu=25,val_loss=1,tps=3177,loss=6.5,substep=3,step=20",
        r#"{"loss_info": "x", "loss": 6.5, "tps": 3.177e3, "step": 20, "mfu": "25"}"#,
        "\x1b[31mstep 20\x1b[0m | \x1b[32mloss 6.5 | tps | 3177 | mfu 25",
    ] {
        let job = job(rules, &format!("0 {line}"));
        assert_eq!(
            (job.current_step, job.loss, job.metrics["tps"], job.metrics["mfu"]),
            (Some(20), Some(6.5), 3177.0, 0.25),
            "{line}"
        );
    }
}

#[test]
fn a_table_of_several_lines_is_one_step() {
    let rules = r"- {event: step, contains: '| time/', continues: '^\|', fields: {step: total_timesteps, kl_divergence: approx_kl}}";
    let table = |second: u32| {
        format!(
            "{second} | time/ |\n{second} |  total_timesteps | {second}00 |\n{second} |  approx_kl | 0.{second} |"
        )
    };
    let job = job(rules, &[table(1), table(2), table(3)].join("\n1 ------\n"));
    assert_eq!(
        (job.step_reports, job.current_step, job.metrics["kl_divergence"]),
        (3, Some(300), 0.3)
    );
}

#[test]
fn a_bar_that_resets_each_epoch_is_not_a_restart() {
    let rules = r"- {event: step, bar: {label: Epoch}, match: '^Epoch (?<epoch>\d+)', per_epoch: true, fields: {loss: loss}}";
    let frame = |at: u32, epoch: u32| {
        format!("\rEpoch {epoch}: 1%|#| {at}/10 [00:{:02}<00:01, 2.0s/it, loss=0.{epoch}]", 2 * at)
    };
    let epoch = |epoch: u32| {
        format!("{} {}", 20 * epoch + 20, (0..=10).map(|at| frame(at, epoch)).collect::<String>())
    };
    let job = job(rules, &[epoch(0), epoch(1), epoch(2)].join("\n"));
    assert_eq!(
        (job.attempt_count, job.current_step, job.total_steps, job.loss),
        (1, Some(30), None, Some(0.2))
    );
    assert!((job.times.get(Category::Productive).unwrap() - 60.0).abs() < 1.0, "{:?}", job.times);
}

#[test]
fn keyed_phases_may_overlap_and_single_events_are_counted() {
    let rules = r"
- {event: phase_start, phase: task, match: 'got task (?<key>\w+)'}
- {event: phase_end, phase: task, outcome: done, match: 'finished task (?<key>\w+)'}
- {event: phase, phase: best_model, contains: new best}";
    let job = job(
        rules,
        "0 got task a\n1 got task b\n4 finished task b\n10 finished task a\n11 new best",
    );
    let totals = |name: &str| {
        (job.phases[name].count, job.phases[name].total_time, job.phases[name].last_time)
    };
    assert_eq!(totals("task"), (2, Some(Seconds(13.0)), Some(Seconds(10.0))));
    assert_eq!(totals("best_model"), (1, None, None));
}

#[test]
fn a_productive_phase_is_not_a_stall() {
    let rules = "
- {event: step, contains: step, fields: {step: step}}
- {event: phase_start, phase: rollout, productive: true, contains: rolling}
- {event: phase_end, phase: rollout, contains: rolled}";
    let log = "0 step 0\n1 step 1\n2 step 2\n3 step 3\n4 step 4\n4 rolling\n54 rolled\n65 step 5\n66 step 6\n67 step 7\n68 step 8";
    assert_times(&job(rules, log), &[(Category::Productive, 58.0), (Category::Stall, 10.0)]);
}

#[test]
fn values_are_derived_and_counted() {
    let rules = "
- {event: values, contains: batch size, fields: {batch: batch size}}
- {event: values, contains: overflow, count: nan_detected}
- {event: step, contains: took, fields: {step_time: took}, units: {step_time: ms}, derive: {rate: '2 * (batch - -2) / step_time'}}";
    let job = job(rules, "0 batch size 30\n1 overflow\n2 overflow\n3 took 500ms");
    assert_eq!(
        (job.metrics["rate"], job.metrics["nan_detected"], job.current_step),
        (128.0, 2.0, None)
    );
}

#[test]
fn each_kind_of_event_comes_from_the_highest_priority_profile_that_matches() {
    let rules = "- {event: step, contains: my step, fields: {step: my step}}";
    let step = |at: u32| {
        format!(
            "{at} my step {at}\n{at} iteration {at}00/ 900 | elapsed time per iteration (ms): 1.0 |"
        )
    };
    let job = job(
        rules,
        &[
            step(1),
            step(2),
            "3 successfully saved checkpoint from iteration 2 to /c".to_owned(),
            step(4),
        ]
        .join("\n"),
    );
    assert_eq!(
        (job.profile.as_deref(), job.step_reports, job.current_step, job.checkpoint_count),
        (Some("mine"), 3, Some(4), 1)
    );
}

#[test]
fn errors_name_the_file_the_line_the_cause_and_the_remedy() {
    for (rule, want) in [
        ("{event: stepp, contains: abc}", "unknown variant `stepp`"),
        ("{event: failure, contains: abc, reason: ooom}", "unknown variant `ooom`"),
        ("{event: failure, contains: abc, role: rot}", "unknown variant `rot`"),
        ("{event: save_returned, contains: abc, confirmed: maybe}", "unknown variant `maybe`"),
        ("{event: step, contain: abc}", "unknown field `contain`"),
        (
            "{event: step}",
            "mine.yaml:3:3: rule 1: the rule would match every line; give it `contains`",
        ),
        ("{event: step, match: 'abc('}", "`match` is not a valid regular expression"),
        (r"{event: step, match: '\d+'}", "no fixed text to search for; set `contains`"),
        ("{event: step, match: 'abc(x{1000}){1000}'}", "make it simpler"),
        ("{event: failure, contains: abc}", "needs a `reason`"),
        ("{event: step, contains: abc, units: {x: ms}}", "`units` names `x`"),
        ("{event: step, contains: abc, derive: {x: 1 / y}}", "no rule so far reads `y`"),
        (
            "{event: step, contains: abc, examples: [{line: xyz}]}",
            "does not match its example `xyz`",
        ),
        (
            "{event: step, contains: abc, fields: {step: abc}, examples: [{line: abc 1, gives: {step: 2}}]}",
            "gives 1 for `step`, not 2",
        ),
        (
            "{event: end, contains: abc}\n- {event: step, contains: abcd, examples: [{line: abcd}]}",
            "mine.yaml:4:3: rule 2: rule 1 comes first and also matches",
        ),
        (
            "{event: step, contains: abc}\ninclude: [nope]",
            "`nope`, which is not a fragment; choose from",
        ),
    ] {
        let error = library(&format!("name: mine\nrules:\n- {rule}\n")).err().unwrap().to_string();
        assert!(error.starts_with("mine.yaml") && error.contains(want), "{rule}: {error}");
    }
}

#[test]
fn each_of_a_fields_labels_has_its_own_word_boundary() {
    let rules =
        "- {event: step, contains: step, fields: {step: step, a: ['x=', top], b: [y, 'z=']}}";
    let job = job(rules, "0 step 1 | top5 9 | top 2 | z=3");
    assert_eq!((job.metrics.get("a"), job.metrics.get("b")), (Some(&2.0), Some(&3.0)));
}

#[test]
fn the_schema_and_the_manual_know_each_key_and_choice_that_the_parser_does() {
    let schema: serde_json::Value = serde_json::from_str(SCHEMA).unwrap();
    let manual = include_str!("../../../docs/reference/profiles.md");
    for (invalid_yaml, pointer) in [
        ("x: 1", "/properties"),
        ("advice: {x: 1}", "/properties/advice/properties"),
        ("rules: [{x: 1}]", "/definitions/rule/properties"),
        ("tags: [{x: 1}]", "/definitions/tag_rule/properties"),
        ("rules: [{bar: {x: 1}}]", "/definitions/rule/properties/bar/properties"),
        ("rules: [{event: x}]", "/definitions/rule/properties/event/enum"),
        ("rules: [{role: x}]", "/definitions/rule/properties/role/enum"),
        ("rules: [{confirmed: x}]", "/definitions/rule/properties/confirmed/enum"),
        (
            "rules: [{units: {a: x}}]",
            "/definitions/rule/properties/units/additionalProperties/enum",
        ),
        ("rules: [{reason: x}]", "/definitions/rule/properties/reason/enum"),
    ] {
        let error = Profile::parse("mine.yaml", invalid_yaml).err().unwrap().to_string();
        let listed = error.lines().next().unwrap().split_once("expected one of").unwrap().1;
        let mut known: Vec<&str> =
            listed.split([',', ' ', '`']).filter(|word| !word.is_empty()).collect();
        let mut in_schema: Vec<&str> = match schema.pointer(pointer).unwrap() {
            serde_json::Value::Object(keys) => keys.keys().map(String::as_str).collect(),
            choices => {
                choices.as_array().unwrap().iter().map(|choice| choice.as_str().unwrap()).collect()
            }
        };
        known.sort_unstable();
        in_schema.sort_unstable();
        assert_eq!(in_schema, known, "{pointer}");
        if !invalid_yaml.contains("reason") {
            for word in known {
                assert!(manual.contains(&format!("`{word}")), "{word}");
            }
        }
    }
}

#[test]
fn a_mistake_in_a_profile_of_event_files_gets_its_place_and_a_remedy() {
    for (keys, message) in [
        ("tags: [{event: failure, tag: a}]", "mine.yaml:2:8: rule 1: a tag cannot show this"),
        ("tags: [{event: step}]", "give it `tag` or `match`"),
        ("tags: [{event: end, tag: a, counts_epochs: true}]", "applies only to `event: step`"),
        ("tags: [{event: step, match: '('}]", "`match` is not a valid regular expression"),
        ("tags: [{event: step, match: a, examples: [b]}]", "does not match its example `b`"),
        ("tags: [{event: step, match: a}, {event: end, tag: ab}]", "rule 2: rule 1 comes first"),
        ("extends: tensorboard\ndirectory: '('", "`directory` is not a valid"),
        ("extends: tensorboard\nrules: [{event: end, contains: done}]", "a profile of their own"),
        ("extends: generic\ntags: [{event: step, tag: a}]", "choose from mine, tensorboard,"),
        ("directory: a\nrules: [{event: end, contains: done}]", "`directory` applies only"),
    ] {
        let error = library(&format!("name: mine\n{keys}")).err().expect(keys).to_string();
        assert!(error.starts_with("mine.yaml") && error.contains(message), "{error}");
    }
}

#[test]
fn a_number_in_a_checkpoint_path_is_its_step_only_if_it_fits_the_logged_steps() {
    let rules = r"
- {event: step, contains: step, fields: {step: step}}
- {event: save_done, match: 'wrote (?<path>\S+)'}";
    let log = "10 step 10\n20 step 20\n25 wrote a/25.pt\n30 step 30\n31 wrote a/20260301.pt\n41 step 40\n42 wrote a/epoch-2.pt\n52 step 50";
    let steps: Vec<_> =
        job(rules, log).checkpoints.iter().map(|checkpoint| checkpoint.step.unwrap()).collect();
    assert_eq!(steps, [25, 30, 40]);
}

#[test]
fn a_loss_that_is_not_finite_is_counted_once_a_step_and_explains_a_bare_exception() {
    let rules = "- {event: step, contains: step, fields: {step: step, loss: loss}}";
    let job = job(
        rules,
        "1 step 1 loss 2\n2 step 2 loss nan\n2 step 2 loss nan\n3 step 3 loss inf\n3 AssertionError: enough",
    );
    assert_eq!((job.metrics["nan_detected"], job.interruptions[0].reason), (2.0, Reason::Nan));
}

#[test]
fn each_failure_signature_gives_its_reason_and_echoes_give_way_to_a_root() {
    use Reason::*;
    let cancelled = |why: &str| {
        format!("slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2001-09-09T01:46:43{why} ***")
    };
    let cause = |lines: &[&str]| {
        let log = format!("1 step 1\n2 step 2\n3 {}", lines.join("\n3 "));
        job("- {event: step, contains: 'step ', match: '^step', fields: {step: step}}", &log)
            .interruptions
            .remove(0)
    };
    let echoes = [
        (
            "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8) ran for 600030 milliseconds",
            Hang,
        ),
        ("ncclRemoteError: A call failed possibly due to a network error", Network),
        (
            "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4000> with error 12, vendor err 129",
            Network,
        ),
        ("[TC][rank=1][name=default] Operation timed out after 600000 ms", Hang),
        ("RuntimeError: Connection closed by peer [10.0.0.2]:4000", Unknown),
        ("Sending process 42 closing signal SIGTERM", Unknown),
        ("Killing subprocess 42", Unknown),
        ("srun: error: n1: task 3: Killed", Unknown),
        (&cancelled(" DUE TO TASK FAILURE"), Unknown),
    ];
    let roots = [
        ("RuntimeError: CUDA error: out of memory", Oom),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", Oom),
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=12.0", Oom),
        ("RuntimeError: DataLoader worker (pid 42) is killed by signal: Killed.", Oom),
        ("RuntimeError: CUDA error: uncorrectable NVLink error detected", Hardware),
        ("RuntimeError: CUDA error: unspecified launch failure", Hardware),
        ("RuntimeError: CUDA error: device-side assert triggered", Exception),
        ("RuntimeError: DataLoader worker (pid(s) 42) exited unexpectedly", Exception),
        ("StopIteration", Exception),
        ("Aborting training due to NaN loss.", Nan),
        ("RuntimeError: nan loss encountered at step 20", Nan),
        ("Loss or gradient norm is not finite", Nan),
        ("OSError: [Errno 28] No space left on device", Storage),
        ("RuntimeError: PytorchStreamWriter failed writing file data/5", Storage),
        ("Received 15 death signal, shutting down workers", Preempted),
        ("Saving checkpoint at step 2 due to preemption.", Preempted),
        ("failed (exitcode: -9) local_rank: 1", Killed),
        (&cancelled(" DUE TO TIME LIMIT"), TimeLimit),
        (&cancelled(" DUE TO PREEMPTION"), Preempted),
        (&cancelled(" DUE TO NODE FAILURE"), Hardware),
        (&cancelled(""), Killed),
    ];
    for (echo, alone) in echoes {
        assert_eq!(cause(&[echo]).reason, alone, "{echo}");
        for (root, reason) in roots {
            let cause = cause(&[echo, root]);
            assert_eq!((cause.reason, cause.evidence.as_deref()), (reason, Some(root)), "{echo}");
        }
    }

    let blamed = |lines: &[&str]| Some(cause(lines)).map(|cause| (cause.rank, cause.node)).unwrap();
    let summary = [
        "Root Cause (first observed failure):",
        "[0]:",
        "  host      : n2",
        "  rank      : 11 (local_rank: 3)",
    ];
    assert_eq!(blamed(&["n7: [rank3]: ValueError: bad batch"]), (Some(3), Some("n7".to_owned())));
    assert_eq!(
        blamed(&[&["ValueError: bad batch"], &summary[..]].concat()),
        (Some(11), Some("n2".to_owned()))
    );
    assert_eq!(
        blamed(&[&["[rank3]: ValueError: bad batch"], &summary[..]].concat()),
        (Some(3), None)
    );
}

#[test]
fn a_result_printed_with_each_step_takes_none_of_the_steps_time() {
    let line = |n: u32| format!("{} step {n} loss 2.5 val_loss 0.{n}", 0.5 * f64::from(n));
    let job =
        job("- {event: end, contains: never}", &(1..=9).map(line).collect::<Vec<_>>().join("\n"));
    assert!(job.goodput > Some(0.99), "{:?}", job.times);
}
