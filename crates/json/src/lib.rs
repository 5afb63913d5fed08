//! Finds values in JSON text without building or changing them.
//!
//! Real peers accept more than JSON libraries do: `NaN`, any depth, numbers of any size, and
//! strings that are not Unicode. So the structure is checked strictly, and strings are opaque.
//!
//! This crate is internal, and may change in any release.

#![forbid(unsafe_code)]

mod canonical;

pub use canonical::{canonical, fields};

/// One well-formed value, without the white space around it.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// `text`, if it is exactly one value.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut scanner = Scanner { text, at: 0 };
        let value = scanner.value()?;
        scanner.peek().is_none().then_some(value)
    }

    /// The bytes as they were written.
    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// Whether it is an object.
    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Whether it is an array.
    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    /// Whether it is `null`.
    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// Whether it is `true`.
    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// The text, if this is a string of valid Unicode.
    pub fn string(self) -> Option<String> {
        serde_json::from_slice(self.0).ok()
    }

    /// The items, if this is an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut scanner = self.inside(b'[');
        std::iter::from_fn(move || scanner.value().inspect(|_| _ = scanner.next()))
    }

    /// The keys and values, repeats included, if this is an object.
    pub fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut scanner = self.inside(b'{');
        let mut next = move || scanner.value().inspect(|_| _ = scanner.next());
        std::iter::from_fn(move || Some((next()?, next()?)))
    }

    /// The values of `keys`, in one pass. As in most parsers, the last of a repeated key wins.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> Picked<'a, N> {
        let mut picked = Picked {
            values: [None; N],
            ambiguous: [false; N],
        };
        for (key, value) in self.members() {
            let Some(key) = key.key() else {
                picked.ambiguous = [true; N];
                continue;
            };
            if let Some(at) = keys
                .iter()
                .position(|wanted| could_be_read_as(&key, wanted))
            {
                picked.ambiguous[at] |= key != keys[at] || picked.values[at].is_some();
                if key == keys[at] {
                    picked.values[at] = Some(value);
                }
            }
        }
        picked
    }

    /// The value of `key`, if this is an object that has it.
    pub fn get(self, key: &str) -> Option<Self> {
        self.pick([key]).values[0]
    }

    /// The value of `key`, if all parsers would find the same.
    pub fn only(self, key: &str) -> Option<Self> {
        let Picked {
            values: [value],
            ambiguous: [is_ambiguous],
        } = self.pick([key]);
        if is_ambiguous { None } else { value }
    }

    /// The value at an RFC 6901 pointer, if all parsers would find the same.
    pub fn at(self, pointer: &str) -> Option<Self> {
        if pointer.is_empty() {
            return Some(self);
        }
        pointer
            .strip_prefix('/')?
            .split('/')
            .try_fold(self, |parent, token| {
                if parent.is_array() {
                    parent.items().nth(token.parse().ok()?)
                } else {
                    parent.only(&token.replace("~1", "/").replace("~0", "~"))
                }
            })
    }

    /// Each value that some parser would find under `key`.
    pub fn all(self, key: &str) -> impl Iterator<Item = Self> {
        self.members()
            .filter(move |(own, _)| own.could_be(key))
            .map(|(_, value)| value)
    }

    /// Whether some parser would take this key for `wanted`.
    pub fn could_be(self, wanted: &str) -> bool {
        self.key().is_none_or(|key| could_be_read_as(&key, wanted))
    }

    /// `outer`, which holds this value, with `replacement` in its place.
    pub fn replaced_in(self, outer: &[u8], replacement: &[u8]) -> Vec<u8> {
        let start = self.0.as_ptr().addr() - outer.as_ptr().addr();
        [&outer[..start], replacement, &outer[start + self.0.len()..]].concat()
    }

    /// None if it has a broken escape, which a lenient parser could read as anything.
    fn key(self) -> Option<std::borrow::Cow<'a, str>> {
        if self.0.contains(&b'\\') {
            return self.string().map(Into::into);
        }
        Some(String::from_utf8_lossy(self.0.get(1..self.0.len() - 1)?))
    }

    fn inside(self, opening: u8) -> Scanner<'a> {
        Scanner {
            text: self.0.strip_prefix(&[opening]).unwrap_or_default(),
            at: 0,
        }
    }
}

/// What [`Json::pick`] found for each key.
pub struct Picked<'a, const N: usize> {
    /// The value, if the key is there.
    pub values: [Option<Json<'a>>; N],
    /// The key is repeated, or another key would pass for it in some parser.
    pub ambiguous: [bool; N],
}

/// Go's parser ignores case, by Unicode's rules; those in C stop at a NUL.
fn could_be_read_as(key: &str, wanted: &str) -> bool {
    let folded = key.chars().take_while(|&c| c != '\0').map(|c| match c {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        '\u{130}' | '\u{131}' => 'i',
        c => c.to_ascii_lowercase(),
    });
    folded.eq(wanted.chars().map(|c| c.to_ascii_lowercase()))
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Steps over one value. A loop, since nesting must not cost stack.
    fn value(&mut self) -> Option<Json<'a>> {
        self.peek()?;
        let start = self.at;
        let mut closers: Vec<u8> = Vec::new();
        loop {
            match self.next()? {
                b'"' => self.string()?,
                opening @ (b'{' | b'[') => {
                    let closer = if opening == b'{' { b'}' } else { b']' };
                    if self.peek()? != closer {
                        closers.push(closer);
                        self.key_if_in_object(closer)?;
                        continue;
                    }
                    self.at += 1;
                }
                _ => self.scalar()?,
            }
            loop {
                let Some(&closer) = closers.last() else {
                    return Some(Json(&self.text[start..self.at]));
                };
                match self.next()? {
                    b',' => break self.key_if_in_object(closer)?,
                    byte if byte == closer => closers.pop(),
                    _ => return None,
                };
            }
        }
    }

    /// Steps over a key and its colon, if `closer` is an object's.
    fn key_if_in_object(&mut self, closer: u8) -> Option<()> {
        let fits = closer != b'}'
            || (self.next()? == b'"' && self.string().is_some() && self.next()? == b':');
        fits.then_some(())
    }

    /// The rest of a string whose quote has been read.
    fn string(&mut self) -> Option<()> {
        loop {
            self.at += memchr::memchr2(b'"', b'\\', self.text.get(self.at..)?)? + 1;
            if self.text[self.at - 1] == b'"' {
                return Some(());
            }
            self.at += 1;
        }
    }

    /// The rest of a number or word whose first byte has been read.
    fn scalar(&mut self) -> Option<()> {
        let rest = &self.text[self.at - 1..];
        let length = rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
            .count();
        let token = &rest[..length];
        let is_word = matches!(
            token,
            b"true" | b"false" | b"null" | b"NaN" | b"Infinity" | b"-Infinity"
        );
        if !is_word && !is_number(token) {
            return None;
        }
        self.at += length - 1;
        Some(())
    }

    fn peek(&mut self) -> Option<u8> {
        while matches!(self.text.get(self.at)?, b' ' | b'\t' | b'\r' | b'\n') {
            self.at += 1;
        }
        Some(self.text[self.at])
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }
}

fn is_number(token: &[u8]) -> bool {
    let digits = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    let mut parts = token
        .strip_prefix(b"-")
        .unwrap_or(token)
        .splitn(2, |byte| b"eE".contains(byte));
    let mut mantissa = parts
        .next()
        .unwrap_or_default()
        .splitn(2, |&byte| byte == b'.');
    let whole = mantissa.next().unwrap_or_default();
    let exponent = parts.next().map(|part| {
        if let [b'+' | b'-', rest @ ..] = part {
            rest
        } else {
            part
        }
    });
    digits(whole)
        && (whole == b"0" || whole[0] != b'0')
        && mantissa.all(digits)
        && exponent.is_none_or(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_what_some_real_peer_takes() {
        let deep = ["[".repeat(1_000_000), "]".repeat(1_000_000)].concat();
        for text in [
            &br#" { "a" : [ 1 , -0.5e+10, {} , [ ] , "\"\\" ] } "#[..],
            br#"[NaN,-Infinity,1e999,123456789012345678901234567890]"#,
            b"\"\\ud800 \xff\"",
            deep.as_bytes(),
        ] {
            assert_eq!(Json::parse(text).unwrap().raw(), text.trim_ascii());
        }
    }

    #[test]
    fn it_takes_nothing_whose_structure_is_in_doubt() {
        for text in [
            "",
            "{",
            "[1,]",
            "[,1]",
            "[1 2]",
            "[1}",
            "{}{}",
            r#"{"a"}"#,
            r#"{"a":}"#,
            r#"{"a":1,}"#,
            "{a:1}",
            "{'a':1}",
            "[/**/]",
            "01",
            "1.",
            ".5",
            "+1",
            "1e",
            "-",
            "nul",
            "\"a",
            "\"a\\\"",
            "\"\\",
        ] {
            assert!(Json::parse(text.as_bytes()).is_none(), "{text}");
        }
    }

    #[test]
    fn a_pointer_finds_only_what_all_parsers_would() {
        let json = Json::parse(br#"{"a/b":[0,{"~":1}],"twice":1,"twice":2}"#).unwrap();
        assert_eq!(json.at("/a~1b/1/~0").unwrap().raw(), b"1");
        assert_eq!(json.at("").unwrap().raw(), json.raw());
        for pointer in ["/twice", "/a~1b/2", "/absent", "twice"] {
            assert!(json.at(pointer).is_none(), "{pointer}");
        }
    }

    #[test]
    fn it_finds_members_and_items_as_they_were_written() {
        let object = Json::parse(br#"{"x":{"a":0}, "\u0061" : [ 1, {"b":"]"} ] }"#).unwrap();
        let items: Vec<&[u8]> = object.get("a").unwrap().items().map(Json::raw).collect();
        assert_eq!(items, [&b"1"[..], br#"{"b":"]"}"#]);
        assert_eq!(object.items().count(), 0);
    }
}
