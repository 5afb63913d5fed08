//! Takes what may be secret out of a URL, so that it reaches `wrap` in variables and not on its command line.

use std::ops::Range;

use mcp_receipt_text::looks_like_key;

use super::variables::Syntax;

/// A URL with `{NAME}` in the place of each of the variables.
pub(super) struct Template {
    pub(super) text: String,
    /// Each name, with the part of the URL that it stands for.
    pub(super) variables: Vec<(String, String)>,
}

impl Template {
    pub(super) fn of(url: &str) -> Self {
        let mut template = Self {
            text: String::new(),
            variables: Vec::new(),
        };
        let mut done = 0;
        for (number, part) in (1..).zip(secret_parts(url)) {
            let name = format!("MCP_RECEIPT_URL_{number}");
            template.text += &format!("{}{{{name}}}", &url[done..part.start]);
            done = part.end;
            template.variables.push((name, url[part].to_owned()));
        }
        template.text += &url[done..];
        template
    }

    pub(super) fn filled(&self) -> String {
        let fill = |url: String, (name, value): &(String, String)| {
            url.replace(&format!("{{{name}}}"), value)
        };
        self.variables.iter().fold(self.text.clone(), fill)
    }
}

/// The user and password, each reference, each key in the path, and the query. In order, and apart.
fn secret_parts(url: &str) -> Vec<Range<usize>> {
    // The widest syntax, since hosts read each other's configs.
    let references = Syntax::Shell.find(url);
    // A reference's default may hold any of the signs that part a URL.
    let mut plain = url.to_owned();
    for place in &references {
        plain.replace_range(place.clone(), &" ".repeat(place.len()));
    }
    let path_end = plain.find(['?', '#']).unwrap_or(plain.len());
    let host_start = plain[..path_end]
        .find("://")
        .map_or(0, |at| at + "://".len());

    let mut parts = references;
    parts.push(path_end + 1..plain.len());
    let mut start = host_start;
    for segment in plain[host_start..path_end].split('/') {
        if start == host_start {
            parts.extend(segment.rfind('@').map(|at| start..start + at));
        } else if looks_like_key(segment) {
            parts.push(start..start + segment.len());
        }
        start += segment.len() + 1;
    }
    parts.retain(|part| !part.is_empty());
    parts.sort_by_key(|part| (part.start, std::cmp::Reverse(part.end)));
    parts.dedup_by(|inner, outer| inner.end <= outer.end);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_be_secret_is_taken_out_and_all_of_it_goes_back() {
        for (url, left) in [
            ("https://a.test/v2/mcp", "https://a.test/v2/mcp"),
            ("https://a.test/${KEY}/v2/mcp", "https://a.test/{1}/v2/mcp"),
            ("https://a.test/mcp?key=$KEY&é=/1", "https://a.test/mcp?{1}"),
            ("https://me:${PW}@a.test/mcp?", "https://{1}@a.test/mcp?"),
            ("${BASE:-https://a.test/?x}/mcp", "{1}/mcp"),
            (
                "https://a.test/s/9f86d081884c7d659a2feaa0c55ad015/mcp?a",
                "https://a.test/s/{1}/mcp?{2}",
            ),
        ] {
            let template = Template::of(url);
            assert_eq!(template.text.replace("MCP_RECEIPT_URL_", ""), left);
            assert_eq!(template.filled(), url);
        }
    }
}
