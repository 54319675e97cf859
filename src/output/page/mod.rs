//! The web page: one HTML document with its style and script inline.
//!
//! Served by the agent, the page polls the API for jobs. Written as a report by `--html`, it
//! carries the jobs inside it.

use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

use super::file::{OutputFile, OutputKind};
use super::query::QueryResult;
use crate::model::snapshot::{GroupBy, JobList, Rollup};

macro_rules! include_all {
    ($($file:literal),*) => { concat!($(include_str!($file)),*) };
}

const TEMPLATE: &str = include_str!("index.html");
const STYLE: &str = include_all!("base.css", "views.css", "charts.css");
/// The scripts share one scope, and the last one starts the page.
const SCRIPT: &str = include_all!(
    "dom.js",
    "state.js",
    "labels.js",
    "format.js",
    "components.js",
    "chart-helpers.js",
    "timeline-marks.js",
    "timeline.js",
    "metric-chart.js",
    "step-time-chart.js",
    "efficiency.js",
    "advice.js",
    "interruptions.js",
    "job-tables.js",
    "gpus.js",
    "job-view.js",
    "jobs-summary.js",
    "job-list.js",
    "top-bar.js",
    "polling.js",
    "app.js"
);

/// The content security policy. Only the page's own style and script apply, and no script can turn
/// text into markup.
static BASE_POLICY: LazyLock<String> = LazyLock::new(|| {
    // A browser normalises line endings before it hashes, whatever a checkout made of them.
    let hash =
        |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.replace('\r', "").as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        hash(STYLE),
        hash(SCRIPT)
    )
});

fn document(head: &str, body: &str) -> String {
    // The body is inserted last, because it may contain a placeholder's text.
    TEMPLATE.replacen("<!-- head -->", &format!("{head}<style>{STYLE}</style>"), 1).replacen(
        "<!-- body -->",
        &format!("{body}<script type=\"module\">{SCRIPT}</script>"),
        1,
    )
}

/// Handles `GET /`.
pub async fn serve() -> impl IntoResponse {
    let policy = format!("{}; connect-src 'self'; frame-ancestors 'none'", *BASE_POLICY);
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8".to_owned()),
        (CONTENT_SECURITY_POLICY, policy),
        (REFERRER_POLICY, "no-referrer".to_owned()),
    ];
    (headers, document("", ""))
}

/// Returns the page with `selection` embedded as JSON.
fn report(selection: &QueryResult) -> Result<String> {
    // In JSON, `<` can only occur inside a string. Escaping it keeps log text from closing the
    // element.
    let json = serde_json::to_string(selection)?.replace('<', r"\u003c");
    Ok(document(
        &format!("<meta http-equiv=\"Content-Security-Policy\" content=\"{}\">", *BASE_POLICY),
        &format!("<script type=\"application/json\" id=\"snapshot\">{json}</script>"),
    ))
}

/// Where `--html` writes the page.
pub enum Destination {
    Stdout,
    File(OutputFile),
}

impl Destination {
    /// `-` is standard output. Fails if the page could not be written, or would destroy a file.
    pub fn new<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let file = OutputFile::new(path, OutputKind::HtmlReport, inputs)?;
        if path.parent().is_some_and(|parent| !Path::new(".").join(parent).is_dir()) {
            bail!(
                "cannot write {}; give --html a file in a directory that exists",
                file.printable_path()
            );
        }
        Ok(Self::File(file))
    }
}

/// Writes the HTML report. The jobs must have their detail.
pub fn write(snapshot: JobList, by: Option<GroupBy>, destination: &Destination) -> Result<()> {
    let rollup = Some(Rollup::new(&snapshot.jobs, by.unwrap_or(GroupBy::Namespace)));
    let report = report(&QueryResult { rollup, ..snapshot.into() })?;
    match destination {
        Destination::Stdout => io::stdout().write_all(report.as_bytes())?,
        Destination::File(file) => {
            file.write(report.as_bytes())?;
            eprintln!("goodput: wrote {}; open it in a browser", file.printable_path());
        }
    }
    Ok(())
}
