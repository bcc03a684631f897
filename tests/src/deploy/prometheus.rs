//! Checks by promtool, which holds Prometheus' own parser and query engine.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::command;
use crate::programs::Program;

pub fn test_rules(tests: &Path) -> Result<()> {
    let mut promtool = Program::Promtool.command()?;
    command::run(promtool.args(["test", "rules"]).arg(tests)).map(drop)
}

/// Fails on a page that breaks the format or the naming conventions.
pub fn check_metrics(page: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, page)?;
    let mut promtool = Program::Promtool.command()?;
    promtool.args(["check", "metrics"]);
    command::run(promtool.stdin(File::open(&file)?)).map(drop)
}

/// Fails unless each query has a result on `page`, as if it were scraped for some minutes with the
/// label `node="scraped"`.
pub fn check_queries_find_data(page: &str, queries: &[String]) -> Result<()> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let series = samples.filter_map(|line| {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let series = format!("{name}{{node=\"scraped\",{labels}");
        Some(json!({ "series": series, "values": format!("{value}+0x5") }))
    });
    let expectations = queries.iter().map(|query| {
        json!({
            "expr": format!("count({query}) > bool 0"),
            "eval_time": "5m",
            "exp_samples": [{ "labels": "{}", "value": 1 }],
        })
    });
    let tests = json!({ "tests": [{
        "interval": "1m",
        "input_series": series.collect::<Vec<_>>(),
        "promql_expr_test": expectations.collect::<Vec<_>>(),
    }] });
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, tests.to_string())?;
    test_rules(file.path())
}
