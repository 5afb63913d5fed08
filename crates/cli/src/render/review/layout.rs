//! Keeps a review's summary to about two screens.

/// How much of a review to print.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Short,
    Whole,
}

const USUAL_LINES: usize = 8;
const LINE_CHARS: usize = 170;
const LIST_CHARS: usize = 100;

/// One section, gravest line first. It still holds untrusted text.
pub(super) struct Lines {
    pub(super) lines: Vec<String>,
    /// How many of them a short review has room for.
    pub(super) room: usize,
}

impl From<Vec<String>> for Lines {
    fn from(lines: Vec<String>) -> Self {
        Self {
            lines,
            room: USUAL_LINES,
        }
    }
}

impl Lines {
    pub(super) fn at(mut self, depth: Depth) -> Vec<String> {
        if depth == Depth::Whole {
            return self.lines;
        }
        if self.lines.len() > self.room + 1 {
            let more = self.lines.drain(self.room..).count();
            self.lines.push(format!("and {more} more lines; see --all"));
        }
        for line in &mut self.lines {
            if let Some((end, _)) = line.char_indices().nth(LINE_CHARS) {
                line.replace_range(end.., "...");
            }
        }
        self.lines
    }
}

/// The items after `lead`, with commas between, in as few lines as they fit. None gives no line.
pub(super) fn list(lead: &str, items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            None => lines.push(format!("{lead}{item}")),
            Some(line) if line.len() + item.len() < LIST_CHARS => *line += &format!(", {item}"),
            Some(_) => lines.push(format!("  {item}")),
        }
    }
    lines
}
