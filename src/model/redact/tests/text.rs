//! Tests what is masked in a text, and what stays readable. Every secret here is made up.

use crate::model::redact::TextForm;
use crate::model::redact::mask::{mask_bytes, mask_captured_path};

const FORMS: [TextForm; 4] = [TextForm::Line, TextForm::Path, TextForm::Name, TextForm::Value];
const BASE_62: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

fn mask(form: TextForm, text: &str) -> String {
    mask_bytes(form, text.as_bytes())
}

fn random_text(rng: &mut fastrand::Rng, alphabet: &str, length: usize) -> String {
    (0..length).map(|_| char::from(alphabet.as_bytes()[rng.usize(..alphabet.len())])).collect()
}

/// The password is an ordinary word, so only its position shows that it is a secret.
#[test]
fn a_line_loses_arguments_credentials_queries_and_assigned_values() {
    for (line, want) in [
        ("failed: python t.py swordfish", "failed: python ***"),
        (
            "failed: ./upload --logger.wandb.key swordfish -v",
            "failed: ./upload --logger.wandb.key ***",
        ),
        ("failed: mc -pswordfish", "failed: mc -p***"),
        ("failed: wandb login swordfish", "failed: wandb login ***"),
        (
            "Command '['vault', 'unseal', 'swordfish']' returned non-zero exit status 1.",
            "Command '['vault', ***' returned non-zero exit status 1.",
        ),
        (
            "run.sh: line 9: 42 Killed      ./train swordfish",
            "run.sh: line 9: 42 Killed      ./train ***",
        ),
        (
            "no route to postgresql://bob:sword/fi@sh@db:5432/x",
            "no route to postgresql://***@db:5432/x",
        ),
        ("no route to postgresql://bob:sword fish@db/x", "no route to postgresql://***@db/x"),
        ("cut short at https://bob:swordf…", "cut short at https://***"),
        ("no route to bob:swordfish@tcp(db)/x", "no route to ***@tcp(db)/x"),
        ("403 for https://swordfish@host/x", "403 for https://***@host/x"),
        ("403 for 'https://host/x?a=swordfish&b'.", "403 for 'https://host/x?***'."),
        ("403 for https://host/x#swordfish", "403 for https://host/x#***"),
        ("bad Server=db;Uid=bob;Pwd=sword fish;", "bad Server=***"),
        ("bad ANYTHING=swordfish, port=5432", "bad ANYTHING=***, port=5432"),
        ("bad Config(word='sword fish', retries=3)", "bad Config(word='***', retries=3)"),
        (r#"bad {"anything": "sword\"fish", "n": 1}"#, r#"bad {"anything": "***", "n": 1}"#),
        ("bad PASSWORD=123456", "bad PASSWORD=***"),
        ("sent X-Api-Key: sword fish", "sent X-Api-Key: ***"),
        ("sent Authorization: Digest swordfish", "sent Authorization: ***"),
        ("sent Bearer swordfish twice", "sent Bearer *** twice"),
        ("the password is swordfish.", "the password is ***."),
        ("bad API key 'swordfish'", "bad API key ***"),
        ("bad credentials ('bob', 'swordfish')", "bad credentials ***"),
        ("Invalid header value b'swordfish'", "Invalid header value b'***'"),
        ("-----BEGIN RSA PRIVATE KEY----- swordfish", "-----BEGIN ***"),
    ] {
        assert_eq!(mask(TextForm::Line, line), want);
    }
}

#[test]
fn ordinary_failure_lines_stay_whole() {
    for line in [
        "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.15 GiB of which 1.2 GiB is free.",
        "try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation",
        "[E301 10:10:05.100000 ProcessGroupNCCL.cpp:694] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8, OpType=ALLREDUCE, NumelIn=1, Timeout(ms)=600000) ran for 600030 milliseconds before timing out.",
        "n1:10:20 [0] transport/net_ib.cc:1698 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4000> with status=12 opcode=0 len=0 vendor err 129",
        "Traceback (most recent call last):",
        "Fatal Python error: Segmentation fault",
        "KeyError: 'input_ids'",
        "RuntimeError: Missing key(s) in state_dict: \"model.layers.0.self_attn.q_proj.weight\".",
        "AttributeError: 'Qwen2VLForConditionalGeneration' object has no attribute 'pad_token_id'",
        "RuntimeError: Function 'ConvolutionBackward0' returned nan values in its 0th output.",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: [enforce fail at alloc_cpu.cpp:117] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 17179869184 bytes.",
        "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
        "ConnectionError: HTTPSConnectionPool(host='huggingface.co', port=443): Max retries exceeded",
        "DistNetworkError: cannot reach tcp://10.0.0.2:29500: Connection refused",
        "FloatingPointError: loss is -inf in the forward pass: step 190, exit code -9",
        "OSError: [Errno 28] No space left on device: '/data/runs/llama-3.1-8B/checkpoint-500'",
        "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2026-03-01T10:10:00 DUE TO TIME LIMIT ***",
        "The driver reported Xid 79 on GPU-8f0c2b1e-5a47-4c11-9d0c-3e6b7a90d2f4",
        r#"{"goodput_event": "failure", "reason": "oom", "rank": 3, "node": "gpu-17"}"#,
    ] {
        assert_eq!(mask(TextForm::Line, line), line);
    }
}

#[test]
fn ordinary_paths_and_names_stay_whole() {
    for path in [
        "lightning_logs/version_0/checkpoints/epoch=3-step=100-val_loss_per_token=0.53.ckpt",
        "/ray/TorchTrainer_5c8f3_00000_0_lr=0.0100,optimizer=adam_2026-03-01_10-00-00/checkpoint_000002",
        "mlruns/482910573629104857/3f2a9c1e5b7d2486aa410f3a9c1e5b7d/checkpoints/last.ckpt",
        "/cache/models--meta-llama--Meta-Llama-3-8B/snapshots/0a1b2c3d4e5f60718293a4b5c6d7e8f901234567",
        "/determined/6654eb4f-a7a6-4b76-8d9d-be182b4e20d7",
        "/runs/Llama3B_LoRA16_SFTv2_bs32GA4_lr2e5WD0/resnet50bs256lr1e4wd0/hf_checkpoints_of_llama",
        "/Users/me@example.com/my run/mAP@50=0.5.pt",
        "abfss://container@account.dfs.core.windows.net/run/100",
        "hdfs://namenode:8020/run/2026-03-01T10:00:00/100",
        "https://store/run?step=20",
        r"C:\runs\best.pt",
    ] {
        assert_eq!(mask(TextForm::Path, path), path);
    }
    for name in [
        "recall@10",
        "val/tokens_per_second",
        "meta-llama/Llama-3.1-8B-Instruct",
        "gke-train-a3-pool-1a2b3c4d-x7k2",
        "6654eb4f-a7a6-4b76-8d9d-be182b4e20d7",
        "lr=0.1,optimizer=adam",
        "2024 Q1",
    ] {
        assert_eq!(mask(TextForm::Name, name), name);
    }
}

#[test]
fn a_path_loses_its_credentials_and_keeps_its_location() {
    for (path, want) in [
        ("s3://bob:sword/fish@bucket/step-20", "s3://***@bucket/step-20"),
        ("zip::https://swordfish@host/step-20", "zip::https://***@host/step-20"),
        ("https://host/step-20?sv=1&sig=swordfish&step=20", "https://host/step-20?***&step=20"),
        (":s3,id=bob,anything=sword/fish:bucket/step-20", ":s3,***:bucket/step-20"),
        ("Sw0rdf1sh:bucket/step-20", "***:bucket/step-20"),
        ("remote:bucket/step-20", "remote:bucket/step-20"),
        ("/mnt/token=swordfish/step-20", "/mnt/token=***/step-20"),
        ("Endpoint=e;Anything=swordfish/step-20", "Endpoint=***/step-20"),
    ] {
        assert_eq!(mask(TextForm::Path, path), want);
    }
}

#[test]
fn a_path_captured_from_inside_a_secret_is_masked_using_the_text_before_it() {
    for (line, path, want) in [
        ("saved :s3,id=bob,x=swordfish:bucket/20", "swordfish:bucket/20", "***:bucket/20"),
        ("saved :s3,x='sword/fish':bucket/20", "sword/fish", "***"),
        ("saved with --hf-token=sword.fish", "sword.fish", "***"),
        ("saved with --output-dir=run/20", "run/20", "run/20"),
        ("saved bucket=b,key=run/20", "run/20", "run/20"),
    ] {
        assert_eq!(mask_captured_path(line.as_bytes(), path.as_bytes()), want, "{line}");
    }
}

#[test]
fn paths_that_differ_only_in_a_masked_key_stay_distinct() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut masked = std::collections::BTreeSet::new();
    for _ in 0..1000 {
        let key = random_text(&mut rng, BASE_62, 32);
        let path = mask(TextForm::Path, &format!("gs://bucket/{key}/model.pt"));
        assert!(path.starts_with("gs://bucket/***~") && path.ends_with("/model.pt"), "{path}");
        assert!(!path.contains(|c: char| c.is_ascii_digit()), "{path} would hint at a step");
        assert!(masked.insert(path));
    }
}

#[test]
fn over_99_in_100_random_keys_are_masked_by_appearance_alone() {
    const KEY_COUNT: usize = 1000;
    let (base_64, url_safe) = (format!("{BASE_62}+/"), format!("{BASE_62}-_"));
    let mut rng = fastrand::Rng::with_seed(2);
    for (alphabet, length) in [
        ("0123456789abcdef", 16),
        (BASE_62, 16),
        (BASE_62, 24),
        (&BASE_62[26..], 24),
        (&BASE_62[..26], 24),
        (&base_64, 40),
        (&url_safe, 40),
    ] {
        for form in [TextForm::Line, TextForm::Name]
            .into_iter()
            .filter(|form| *form == TextForm::Line || length >= 24)
        {
            let mut is_missed = || {
                let key = random_text(&mut rng, alphabet, length);
                let masked = mask(form, &format!("refused ({key})"));
                (0..=length - 16).any(|start| masked.contains(&key[start..start + 16]))
            };
            let missed = (0..KEY_COUNT).filter(|_| is_missed()).count();
            assert!(
                100 * missed < KEY_COUNT,
                "{form:?}: {missed} keys of {length} from {alphabet}"
            );
        }
    }
}

#[test]
fn keys_that_read_as_words_are_masked_by_their_issuers_prefix_or_as_a_uuid() {
    for key in [
        "hf_MadeUpWordsThatNobodyIssued",
        "glpat-made-up-words",
        "eyJmadeupheaderwords.made.upsignature",
        "6654eb4f-a7a6-4b76-8d9d-be182b4e20d7",
    ] {
        assert_eq!(mask(TextForm::Line, &format!("refused {key} twice")), "refused *** twice");
    }
}

#[test]
fn any_text_comes_out_printable_bounded_and_unchanged_by_a_second_pass() {
    let parts = [
        " ",
        " ",
        "=",
        ":",
        "://",
        "@",
        "?",
        "#",
        "&",
        ",",
        ";",
        "'",
        "\"",
        "\\",
        "/",
        "-",
        "--",
        "é",
        "…",
        "\x1b",
        "\u{a0}",
        "b",
        "7",
        "key",
        "token",
        "password",
        "Command",
        "python",
        "word",
        "https",
        "***",
        "~",
        "(",
        ")",
        "0a1b2c3d4e5f60718293a4b5",
        "mAdeUp7xmAdeUp7xn0tReaL2",
        "hf_",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let count = 1 << rng.usize(1..9);
        let text: String = (0..count).map(|_| parts[rng.usize(..parts.len())]).collect();
        for form in FORMS {
            let masked = mask(form, &text);
            assert!(masked.chars().count() <= 301 && !masked.contains('\x1b'), "{masked:?}");
            assert_eq!(mask(form, &masked), masked, "{form:?}: {text:?}");
        }
    }
}
