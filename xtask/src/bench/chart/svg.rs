//! Draws a chart's parts. It brings its own background, so it reads on a page of either colour.

pub const WIDTH: f64 = 760.0;

/// The three series differ in lightness too, and their curves in their dashes.
const STYLE: &str = "
text { font: 13px sans-serif; fill: #1f2328; stroke: #fff; stroke-width: 4px; paint-order: stroke }
.title { font-size: 17px; font-weight: bold }
.note { fill: #57606a }
.paper { fill: #fff }
.grid { stroke: #d8dee4 }
.limit { stroke: #57606a; stroke-dasharray: 4 3 }
.series-0 { fill: #d95f02; stroke: #d95f02 }
.series-1 { fill: #1f6fd0; stroke: #1f6fd0 }
.series-2 { fill: #3fb8a0; stroke: #3fb8a0 }
polyline.curve { fill: none; stroke-width: 2.5px; stroke-linejoin: round }
polyline.series-2 { stroke-dasharray: 7 4 }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3; stroke: #0d1117 }
.note { fill: #9da7b3 }
.paper { fill: #0d1117 }
.grid { stroke: #30363d }
.limit { stroke: #9da7b3 }
}
";

pub struct Axis {
    pub values: (f64, f64),
    pub pixels: (f64, f64),
}

impl Axis {
    pub fn place(&self, value: f64) -> f64 {
        let share = (value - self.values.0) / (self.values.1 - self.values.0);
        self.pixels.0 + share * (self.pixels.1 - self.pixels.0)
    }
}

pub enum Anchor {
    Start,
    Middle,
    End,
}

pub struct Svg(Vec<String>);

impl Svg {
    pub fn new(title: &str, subtitle: &str, height: f64) -> Self {
        let size = format!(r#"width="{WIDTH}" height="{height}""#);
        let mut svg = Self(vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} viewBox="0 0 {WIDTH} {height}">"#
            ),
            format!("<title>{}</title><style>{STYLE}</style>", escaped(title)),
            format!(r#"<rect class="paper" {size} rx="6"/>"#),
        ]);
        svg.text("title", (24.0, 24.0), Anchor::Start, title);
        svg.note(24.0, 46.0, Anchor::Start, subtitle);
        svg
    }

    pub fn legend(&mut self, names: [impl AsRef<str>; 3]) {
        for (series, name) in names.iter().enumerate() {
            let x = 24.0 + 220.0 * series as f64;
            self.bar(series, (x, 68.0), (12.0, 12.0));
            self.label(x + 20.0, 74.0, name.as_ref());
        }
    }

    pub fn label(&mut self, x: f64, y: f64, text: &str) {
        self.text("label", (x, y), Anchor::Start, text);
    }

    pub fn note(&mut self, x: f64, y: f64, anchor: Anchor, text: &str) {
        self.text("note", (x, y), anchor, text);
    }

    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        let points = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1}"));
        let points = points.collect::<Vec<_>>().join(" ");
        self.0
            .push(format!(r#"<polyline class="{class}" points="{points}"/>"#));
    }

    pub fn curve(&mut self, series: usize, points: impl IntoIterator<Item = (f64, f64)>) {
        self.line(&format!("curve series-{series}"), points);
    }

    pub fn bar(&mut self, series: usize, (x, y): (f64, f64), (width, height): (f64, f64)) {
        self.0.push(format!(
            r#"<rect class="series-{series}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"/>"#
        ));
    }

    pub fn finish(self) -> String {
        self.0.join("\n") + "\n</svg>\n"
    }

    /// `y` is the middle of the line.
    fn text(&mut self, class: &str, (x, y): (f64, f64), anchor: Anchor, text: &str) {
        let anchor = match anchor {
            Anchor::Start => "start",
            Anchor::Middle => "middle",
            Anchor::End => "end",
        };
        let (baseline, text) = (y + 4.5, escaped(text));
        self.0.push(format!(
            r#"<text class="{class}" x="{x:.1}" y="{baseline:.1}" text-anchor="{anchor}">{text}</text>"#
        ));
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
