//! Writes a server's history from `spec/entries.md`, with none of the library's code.

use crate::{
    excerpts::{Bundle, WITNESS, is_context, sealed},
    forge::*,
};

const DAY: u64 = 86_400_000_000;
const FALSE: &[u8] = b"\xf4";
const TRUE: &[u8] = b"\xf5";

/// The start of this day, where the vectors' clock starts on day 0.
pub(crate) fn day(number: u64) -> u64 {
    TIME + number * DAY
}

pub(crate) type Field<'a> = (&'a str, Vec<u8>);

pub(crate) fn flag(name: &str) -> Field<'_> {
    (name, TRUE.to_vec())
}

#[derive(Clone)]
pub(crate) struct History {
    pub(crate) log: Log,
    /// The session that began last, and its code.
    session: u64,
    code: u8,
    defined: Vec<[u8; 32]>,
}

impl History {
    pub(crate) fn new() -> Self {
        Self::begun_on(0)
    }

    pub(crate) fn begun_on(number: u64) -> Self {
        Self::of(
            Log {
                time: day(number),
                ..Log::empty()
            }
            .genesis(&[]),
        )
    }

    pub(crate) fn successor(&self) -> Self {
        let log = Log {
            origin: "example.com/successor",
            time: self.log.time,
            ..Log::empty()
        };
        Self::of(log.genesis(&[("follows", text(&self.log.note()))]))
    }

    fn of(log: Log) -> Self {
        Self {
            log,
            session: 0,
            code: 0,
            defined: Vec::new(),
        }
    }

    pub(crate) fn entry(mut self, kind: &str, fields: &[Field<'_>]) -> Self {
        self.log = self.log.entry(kind, &map(fields));
        self
    }

    /// Goes on to that day, and starts it with a checkpoint.
    pub(crate) fn on(mut self, number: u64) -> Self {
        self.log.time = day(number);
        self.log = sealed(self.log);
        self
    }

    pub(crate) fn start(self, code: u8) -> Self {
        self.start_with(code, flag("asserted"))
    }

    pub(crate) fn start_with(self, code: u8, field: Field<'_>) -> Self {
        self.start_as("files", code, field)
    }

    pub(crate) fn start_as(mut self, name: &str, code: u8, field: Field<'_>) -> Self {
        (self.session, self.code) = (self.log.entries.len() as u64, code);
        self.entry(
            "session",
            &[("name", text(name)), ("server", bytes(&[code; 32])), field],
        )
    }

    pub(crate) fn call(self) -> Self {
        self.call_with(&[])
    }

    pub(crate) fn call_with(mut self, changes: &[Field<'_>]) -> Self {
        let mut fields = vec![
            ("session", uint(self.session)),
            ("server", bytes(&[self.code; 32])),
        ];
        fields.retain(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        self.log = self.log.receipt("call", &[&fields, changes].concat());
        self
    }

    pub(crate) fn in_session(self, kind: &str, fields: &[Field<'_>]) -> Self {
        let session = [("session", uint(self.session))];
        self.entry(kind, &[&session, fields].concat())
    }

    /// A whole list of tools on one page.
    pub(crate) fn tools(self, items: &[&str]) -> Self {
        self.page("tools/list", 0, items, &[flag("last")])
    }

    /// Each item is its name, and after any `=` the text of its definition.
    pub(crate) fn page(
        mut self,
        list: &str,
        number: u64,
        items: &[&str],
        more: &[Field<'_>],
    ) -> Self {
        for (_, json) in items.iter().map(|item| split(item)) {
            if !self.defined.contains(&digest(json)) {
                self.defined.push(digest(json));
                self = self.entry("definition", &[("json", text(json))]);
            }
        }
        let mut fields = vec![("list", text(list)), ("page", uint(number))];
        fields.extend((!items.is_empty()).then(|| ("items", pairs(items))));
        self.in_session("surface", &[&fields, more].concat())
    }

    pub(crate) fn approve(self) -> Self {
        self.approve_with("approval", &[])
    }

    pub(crate) fn approve_with(self, kind: &str, more: &[Field<'_>]) -> Self {
        let fields = [
            ("name", text("files")),
            ("through", uint(self.log.entries.len() as u64 - 1)),
            ("by", text("owner")),
        ];
        self.entry(kind, &[&fields, more].concat())
    }

    pub(crate) fn release(self, step: &str, code: u8, more: &[Field<'_>]) -> Self {
        let fields = [
            ("name", text("files")),
            ("server", bytes(&[code; 32])),
            ("step", text(step)),
        ];
        self.entry("release", &[&fields, more].concat())
    }

    /// `masked` is the accepted definition with `null` at `pointer`.
    pub(crate) fn vary(self, item: &str, pointer: &str, masked: &str) -> Self {
        let template = sha256(&[b"mcp-receipt/v1 template\0", masked.as_bytes()]);
        let fields = [
            ("name", text("files")),
            ("item", text(item)),
            ("pointers", array([text(pointer)])),
            ("templates", array([bytes(&template)])),
            ("by", text("owner")),
        ];
        self.entry("variance", &fields)
    }

    pub(crate) fn baseline(self, code: u8, tools: &[&str]) -> Self {
        let fields = [
            ("name", text("files")),
            ("server", bytes(&[code; 32])),
            ("lists", array([text("tools/list")])),
            ("items", pairs(tools)),
        ];
        self.entry("baseline", &fields)
    }

    pub(crate) fn shown(self, tools: &[&str]) -> Self {
        let fields = [
            ("name", text("files")),
            ("list", text("tools/list")),
            ("client", bytes(&[0; 32])),
            ("items", pairs(tools)),
            ("optional", FALSE.to_vec()),
            flag("whole"),
            ("goes_on", FALSE.to_vec()),
        ];
        self.entry("shown", &fields)
    }

    /// The witness's clock says that it is the first minute of day 0.
    pub(crate) fn cosigned(mut self) -> Self {
        let note = WITNESS.cosign(&self.log.note());
        self.log = sealed(self.log);
        self.entry(
            "cosignature",
            &[("witness", text(KEY_NAME)), ("note", text(&note))],
        )
    }

    /// The bundle of these entries, with the context entries before them.
    pub(crate) fn range(&self, first: usize, last: usize) -> Vec<u8> {
        let context = Vec::from_iter((0..first).filter(|seq| is_context(&self.log.entries[*seq])));
        Bundle::of(&self.log, Some((first, last)), &context).encode(1)
    }
}

fn split(item: &str) -> (&str, &str) {
    item.split_once('=').unwrap_or((item, "{}"))
}

fn digest(json: &str) -> [u8; 32] {
    sha256(&[b"mcp-receipt/v1 definition\0", json.as_bytes()])
}

pub(crate) fn pairs(items: &[&str]) -> Vec<u8> {
    array(
        items
            .iter()
            .map(|item| split(item))
            .map(|(name, json)| array([text(name), bytes(&digest(json))])),
    )
}
