//! Reading figures out of a Prometheus text page.

pub struct Metrics(String);

impl Metrics {
    pub fn new(page: String) -> Self {
        Self(page)
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// The sum over the series of `name` that have all of `labels`; zero if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let wanted: Vec<_> = labels
            .iter()
            .map(|(label, value)| format!(",{label}=\"{value}\""))
            .collect();
        let value_if_wanted = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let present = if series.is_empty() {
                String::new()
            } else {
                format!(",{}", series.strip_prefix('{')?)
            };
            wanted
                .iter()
                .all(|label| present.contains(label))
                .then_some(value.parse::<f64>().ok()?)
        };
        self.0
            .lines()
            .filter_map(value_if_wanted)
            .fold(0.0, |sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_labels_match_whole() {
        let page = "# HELP calls Calls\n\
                    calls{resource=\"a\",verb=\"PUT\"} 1\n\
                    calls{resource=\"b\",subresource=\"a\",verb=\"PUT\"} 2\n\
                    calls_failed{resource=\"a\"} 4\n\
                    up 8\n";
        let metrics = Metrics::new(page.into());
        assert_eq!(metrics.sum("calls", &[]), 3.0);
        assert_eq!(
            metrics.sum("calls", &[("resource", "a"), ("verb", "PUT")]),
            1.0
        );
        assert_eq!(metrics.sum("up", &[]), 8.0);
    }
}
