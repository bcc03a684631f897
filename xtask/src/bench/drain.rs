//! `cargo xtask bench drain`

use anyhow::Result;
use holdfast_tests::drain::bench;

use super::report::Report;

/// With `cases`, it runs only those, once, and stores nothing.
pub async fn run(report: &Report, cases: &[String]) -> Result<()> {
    if cases.is_empty() {
        let results = bench::run_all().await?;
        return report.record(&results).and(results.meets_its_targets());
    }
    let cases: Vec<_> = cases.iter().map(String::as_str).collect();
    let results = bench::run_once(&cases).await?;
    println!("{results}");
    results.meets_its_targets()
}
