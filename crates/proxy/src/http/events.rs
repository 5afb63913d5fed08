//! Server-sent events. They are taken apart and written anew, comments included, so that a client
//! can find no message in the stream that we didn't.

use std::collections::VecDeque;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Event {
    pub(super) comment: Option<Vec<u8>>,
    pub(super) kind: Option<Vec<u8>>,
    pub(super) id: Option<Vec<u8>>,
    pub(super) retry: Option<Vec<u8>>,
    pub(super) data: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Parser {
    line: Vec<u8>,
    after_return: bool,
    has_begun: bool,
    partial: Event,
    pub(super) ready: VecDeque<Event>,
}

impl Event {
    pub(super) fn of(message: Vec<u8>) -> Self {
        Self {
            data: Some(message),
            ..Self::default()
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let data = self
            .data
            .iter()
            .flat_map(|data| data.split(|byte| b"\r\n".contains(byte)));
        let fields = [
            (":", &self.comment),
            ("event: ", &self.kind),
            ("id: ", &self.id),
            ("retry: ", &self.retry),
        ];
        let fields = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)));
        let lines = fields.chain(data.map(|line| ("data: ", line)));
        lines
            .flat_map(|(name, value)| [name.as_bytes(), value, b"\n"])
            .chain([&b"\n"[..]])
            .collect::<Vec<_>>()
            .concat()
    }
}

impl Parser {
    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if std::mem::take(&mut self.after_return) && *first == b'\n' {
                bytes = rest;
                continue;
            }
            let Some(end) = memchr::memchr2(b'\r', b'\n', bytes) else {
                return self.line.extend(bytes);
            };
            self.line.extend(&bytes[..end]);
            self.end_line();
            (self.after_return, bytes) = (bytes[end] == b'\r', &bytes[end + 1..]);
        }
    }

    /// How many bytes it holds of an event that has not ended.
    pub(super) fn held(&self) -> usize {
        self.line.len() + self.partial.data.as_ref().map_or(0, Vec::len)
    }

    fn end_line(&mut self) {
        let whole = std::mem::take(&mut self.line);
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let line = whole
            .strip_prefix("\u{feff}".as_bytes())
            .filter(|_| is_first)
            .unwrap_or(&whole);
        let (name, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let rest = rest.get(1..).unwrap_or_default();
        let value = Some(rest.strip_prefix(b" ").unwrap_or(rest).to_vec());
        match (name, &mut self.partial.data) {
            _ if line.is_empty() => self.ready.extend(
                Some(std::mem::take(&mut self.partial)).filter(|event| *event != Event::default()),
            ),
            // At once, since it is there to keep the connection alive.
            (b"", _) => self.ready.push_back(Event {
                comment: Some(rest.to_vec()),
                ..Event::default()
            }),
            (b"event", _) => self.partial.kind = value,
            (b"id", _) => self.partial.id = value,
            (b"retry", _) => self.partial.retry = value,
            (b"data", Some(data)) => data.extend(b"\n".iter().chain(value.iter().flatten())),
            (b"data", data) => *data = value,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_means_the_same_however_it_is_cut_and_whatever_ends_its_lines() {
        let sent = "\u{feff}id:7\nretry: 5\ndata:\n\n: alive\nevent: message\nodd\ndata: {\"a\":\ndata:  \"é\"}\n\n\ndata: cut";
        let canonical = "id: 7\nretry: 5\ndata: \n\n: alive\n\nevent: message\ndata: {\"a\":\ndata:  \"é\"}\n\n";
        for stream in ["\n", "\r\n", "\r"].map(|end| sent.replace('\n', end)) {
            for size in 1..stream.len() {
                let mut parser = Parser::default();
                stream
                    .as_bytes()
                    .chunks(size)
                    .for_each(|chunk| parser.push(chunk));
                let written: Vec<u8> = parser.ready.iter().flat_map(Event::encode).collect();
                assert_eq!(
                    String::from_utf8(written).unwrap(),
                    canonical,
                    "{stream:?} by {size}"
                );
            }
        }
    }
}
