//! Progress: redrawn in place on a terminal, and one line per change elsewhere.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use holdfast_common::text::printable;

use super::progress::Frame;

/// Rows that have scrolled off the screen cannot be redrawn.
const MAX_ROWS: usize = 20;
const NO_WRAP: &str = "\x1b[?7l";
const WRAP: &str = "\x1b[?7h";

pub struct Display {
    out: Box<dyn Write>,
    redraws: bool,
    /// The live lines of each node.
    shown: BTreeMap<String, Vec<String>>,
    rows_drawn: usize,
}

impl Display {
    pub fn on(out: impl Write + IsTerminal + 'static) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            redraws: out.is_terminal() && !is_dumb,
            out: Box::new(out),
            shown: BTreeMap::new(),
            rows_drawn: 0,
        }
    }

    pub fn show(&mut self, node: &str, frame: Frame) {
        let label = |line: &String| format!("{node}: {line}");
        let headline = Some(&frame.headline).filter(|headline| !headline.is_empty());
        let live: Vec<_> = headline
            .into_iter()
            .chain(&frame.active)
            .map(label)
            .collect();
        let mut lasting: Vec<_> = frame.news.iter().map(label).collect();
        let before = self
            .shown
            .insert(node.into(), live.clone())
            .unwrap_or_default();
        if !self.redraws {
            lasting.extend(live.into_iter().filter(|line| !before.contains(line)));
        }
        self.print(&lasting);
    }

    pub fn note(&mut self, node: &str, text: &str) {
        self.print(&[format!("{node}: {}", printable(text))]);
    }

    pub fn conclude(&mut self, node: &str, outcome: &anyhow::Result<String>) {
        self.shown.remove(node);
        match outcome {
            Ok(text) => self.note(node, text),
            Err(error) => {
                let others = std::mem::take(&mut self.shown);
                self.print(&[]);
                let _ = writeln!(io::stderr(), "{node}: {}", printable(&format!("{error:#}")));
                self.shown = others;
                self.print(&[]);
            }
        }
    }

    /// Prints lines that stay, above the live ones.
    pub fn print(&mut self, lasting: &[String]) {
        let text = self.draw(lasting);
        // A reader that has gone away must not change the exit status.
        let _ = (self.out.write_all(text.as_bytes())).and_then(|()| self.out.flush());
    }

    fn draw(&mut self, lasting: &[String]) -> String {
        let mut text = match self.rows_drawn {
            0 => String::new(),
            rows => format!("\x1b[{rows}F\x1b[J"),
        };
        text.extend(lasting.iter().map(|line| format!("{line}\n")));
        if self.redraws {
            let each = (MAX_ROWS / self.shown.len().max(1)).max(1);
            let rows = self
                .shown
                .values()
                .flat_map(|lines| lines.iter().take(each))
                .take(MAX_ROWS);
            self.rows_drawn = rows.clone().count();
            text.extend(rows.map(|row| format!("{NO_WRAP}{row}{WRAP}\n")));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_each_nodes_share_of_rows_and_exactly_those_are_erased() {
        let rows = |node: &str| (node.into(), vec![format!("{node} row"); 30]);
        let mut display = Display {
            out: Box::new(io::sink()),
            redraws: true,
            shown: ["a", "b"].map(rows).into(),
            rows_drawn: 0,
        };
        let first = display.draw(&["stays".into()]);
        assert!(first.starts_with("stays\n"));
        assert_eq!(
            ["a row", "b row"].map(|row| first.matches(row).count()),
            [10, 10]
        );
        display.shown.clear();
        assert_eq!(display.draw(&[]), "\x1b[20F\x1b[J");
        assert_eq!(display.draw(&[]), "");
    }
}
