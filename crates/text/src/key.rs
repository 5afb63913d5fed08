//! Tells a key in a URL's path from a name.

/// Shorter text is too easy to guess to be a key.
const SHORTEST: usize = 16;

/// Whether a segment of a path is long and mixes letters with digits as a UUID, or a token in hex
/// or base64, does. A name such as `github-mcp-server-v2` does not.
pub fn looks_like_key(segment: &str) -> bool {
    let mut words = segment.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.any(is_random_word) || is_uuid(segment) || is_random_throughout(segment)
}

fn is_random_word(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    if word.len() < SHORTEST || digits == 0 || digits == word.len() {
        return false;
    }
    // A name has room for a version or a year.
    digits > 4
        || digit_edges(word) > 2
        || word.len() >= 2 * SHORTEST
        || capital_edges(word) * 4 > word.len()
}

fn is_uuid(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_hexdigit).count();
    digits == 32 && text.len() == 36 && text.matches('-').count() == 4
}

/// As base64 is, which its own `-` and `_` cut into short words.
fn is_random_throughout(text: &str) -> bool {
    let edges = digit_edges(text);
    text.len() >= SHORTEST && edges > 2 && (edges + capital_edges(text)) * 4 > text.len()
}

/// How often a letter and a digit meet.
fn digit_edges(text: &str) -> usize {
    let meet = |a: u8, b: u8| a.is_ascii_digit() && b.is_ascii_alphabetic();
    let pairs = text.bytes().zip(text.bytes().skip(1));
    pairs.filter(|&(a, b)| meet(a, b) || meet(b, a)).count()
}

/// How often a capital follows a small letter.
fn capital_edges(text: &str) -> usize {
    let pairs = text.bytes().zip(text.bytes().skip(1));
    pairs
        .filter(|(a, b)| a.is_ascii_lowercase() && b.is_ascii_uppercase())
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_keys_and_names_are_not() {
        for key in [
            "550e8400-e29b-41d4-a716-446655440000",
            "fc-0123456789abcdef0123456789abcdef",
            "sk_live_abc123def456ghi789",
            "NjQ5YmE3ZTItZGVhZC1iZWVm==",
            "aB3-xK9_pQ2-mZ7wL_4t",
            "key=secret1234567890",
        ] {
            assert!(looks_like_key(key), "{key}");
        }
        for name in [
            "",
            "mcp",
            "v2",
            "2025-11-25",
            "12345678901234567890",
            "github-mcp-server-2024-11-05",
            "k8s-ec2-s3-mcp-v2-production",
            "Salesforce2024Connector",
            "getUserProfileByIdV2",
            "streamablehttptransportendpointforagents",
            "@scope%2Fserver-everything",
        ] {
            assert!(!looks_like_key(name), "{name}");
        }
    }
}
