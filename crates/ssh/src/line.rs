//! One line of a `.pub` file, or of an `allowed_signers` file as ssh-keygen(1) describes it.

use std::ops::RangeInclusive;

use globset::Glob;
use jiff::{civil::DateTime, tz::TimeZone};
use ssh_key::{Certificate, HashAlg, PublicKey, certificate::CertType, public::KeyData};

#[derive(Clone, Debug)]
pub(crate) struct Line {
    /// Names or patterns, with commas between.
    principals: String,
    key: KeyData,
    is_authority: bool,
    namespaces: String,
    /// In seconds since 1970.
    valid: RangeInclusive<u64>,
}

/// What is wrong with a line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LineError {
    /// Its key is missing or cut short.
    #[error("it has no SSH public key; write `NAME KEY`, with the key as its .pub file has it")]
    Key,
    /// It might be a restriction, so it is not passed over.
    #[error("`{0}` is no option of an allowed signer; see ssh-keygen(1)")]
    Option(String),
    /// A bound of its validity is malformed.
    #[error("`{0}` is no time; write YYYYMMDD[HHMM[SS]][Z]")]
    Time(String),
}

impl Line {
    pub(crate) fn parse(text: &str) -> Result<Self, LineError> {
        let words = split_outside_quotes(text, char::is_whitespace);
        let key_at = |at: usize| {
            let text = words.get(at..at + 2)?.join(" ");
            Some((at, PublicKey::from_openssh(&text).ok()?.key_data().clone()))
        };
        let (at, key) = (0..3).find_map(key_at).ok_or(LineError::Key)?;
        let principals = match at {
            0 if words.len() > 2 => words[2..].join(" "),
            0 => key.fingerprint(HashAlg::Sha256).to_string(),
            _ => words[0].trim_matches('"').to_owned(),
        };
        let mut line = Self {
            principals,
            key,
            is_authority: false,
            namespaces: "*".to_owned(),
            valid: 0..=u64::MAX,
        };
        if at == 2 {
            for option in split_outside_quotes(words[1], |c| c == ',') {
                line.take_option(option)?;
            }
        }
        Ok(line)
    }

    pub(crate) fn allows_namespace(&self, namespace: &str) -> bool {
        matches(&self.namespaces, namespace)
    }

    /// Whose `key` is, if this line lets it sign at `time`.
    pub(crate) fn name_of(&self, key: &KeyData, time: u64) -> Option<String> {
        if !self.valid.contains(&time) {
            return None;
        }
        match key.certificate() {
            Some(certificate) if self.is_authority => self.certified_name(certificate, time),
            _ => (!self.is_authority && *key == self.key).then(|| self.principals.clone()),
        }
    }

    fn certified_name(&self, certificate: &Certificate, time: u64) -> Option<String> {
        if *certificate.signature_key() != self.key || certificate.cert_type() != CertType::User {
            return None;
        }
        let authority = self.key.fingerprint(HashAlg::Sha256);
        certificate.validate_at(time, [&authority]).ok()?;
        let mut names = certificate.valid_principals().iter();
        names.find(|name| matches(&self.principals, name)).cloned()
    }

    fn take_option(&mut self, option: &str) -> Result<(), LineError> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_lowercase().as_str() {
            "cert-authority" => self.is_authority = true,
            "namespaces" => value.clone_into(&mut self.namespaces),
            "valid-after" => self.valid = seconds(value)?..=*self.valid.end(),
            "valid-before" => self.valid = *self.valid.start()..=seconds(value)?,
            _ => return Err(LineError::Option(name.to_owned())),
        }
        Ok(())
    }
}

fn split_outside_quotes(text: &str, is_separator: fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let splits = |c: char| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    };
    text.split(splits).filter(|word| !word.is_empty()).collect()
}

/// One pattern of the list must match, and none that starts with `!`.
fn matches(patterns: &str, name: &str) -> bool {
    let fits = |pattern| Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name));
    let mut excluded = patterns.split(',').filter_map(|one| one.strip_prefix('!'));
    patterns.split(',').any(fits) && !excluded.any(fits)
}

/// A time is local unless it ends in `Z`.
fn seconds(text: &str) -> Result<u64, LineError> {
    let (digits, zone) = match text.strip_suffix(['Z', 'z']) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (text, TimeZone::system()),
    };
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"));
    match time.and_then(|time| zone.to_timestamp(time)) {
        Ok(time) if [8, 12, 14].contains(&digits.len()) => {
            Ok(time.as_second().try_into().unwrap_or(0))
        }
        _ => Err(LineError::Time(text.to_owned())),
    }
}
