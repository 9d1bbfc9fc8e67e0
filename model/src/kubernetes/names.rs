//! Kubernetes' rules for names and labels. An error says what the rule is.

use super::{
    meta::Labels,
    validation::{FieldErrorType, ValidationResult},
};

pub type NameCheck = Result<(), &'static str>;

pub fn kind_name(text: &str) -> Result<(), &'static str> {
    dns_label(&text.to_ascii_lowercase())
        .map_err(|_| "must be the name of a kind, such as Deployment")
}

/// A namespace's name, and so a cluster's.
pub fn dns_label(text: &str) -> NameCheck {
    (text.len() <= 63 && is_dns_part(text)).then_some(()).ok_or(
        "must be at most 63 lower-case letters, digits or '-', and start and end with a letter or digit",
    )
}

/// The name of most objects.
pub fn dns_subdomain(text: &str) -> NameCheck {
    (text.len() <= 253 && text.split('.').all(is_dns_part)).then_some(()).ok_or(
        "must be at most 253 lower-case letters, digits, '-' or '.', and start and end with a letter or digit",
    )
}

/// The key of a label or taint, or a finalizer.
pub fn qualified_name(text: &str) -> NameCheck {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => dns_subdomain(prefix).is_ok() && is_label_word(name),
        None => is_label_word(text),
    };
    valid.then_some(()).ok_or(
        "must be at most 63 letters, digits, '-', '_' or '.', start and end with a letter or digit, and may follow a DNS name and '/'",
    )
}

pub fn label_value(text: &str) -> NameCheck {
    (text.is_empty() || is_label_word(text)).then_some(()).ok_or(
        "must be at most 63 letters, digits, '-', '_' or '.', and start and end with a letter or digit",
    )
}

/// Records an error at `field` if `text` breaks `rule`.
pub fn check(
    rule: fn(&str) -> NameCheck,
    text: &str,
    field: &str,
    validation: &mut ValidationResult,
) {
    match rule(text) {
        Ok(()) => {}
        Err(_) if text.is_empty() => {
            validation.error(FieldErrorType::Required, field, "must not be empty")
        }
        Err(why) => {
            let start = &text[..text.floor_char_boundary(300)];
            validation.error(FieldErrorType::Invalid, field, format!("{start:?} {why}"));
        }
    }
}

pub fn check_labels(labels: &Labels, field: &str, validation: &mut ValidationResult) {
    for (key, value) in labels {
        check(qualified_name, key, field, validation);
        check(label_value, value, field, validation);
    }
}

fn is_dns_part(text: &str) -> bool {
    is_word(text, "-") && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

/// Letters and digits, with `inner` characters anywhere but at the ends.
fn is_word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || inner.contains(c))
}

/// Whether a host name, or an IP address without brackets, stands for the machine itself.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_accepts_what_kubernetes_does() {
        let long = "a".repeat(64);
        // As a DNS label, a DNS subdomain, a qualified name and a label value.
        for (text, expected) in [
            ("web-1", [true, true, true, true]),
            ("a.b", [false, true, true, true]),
            ("a..b", [false, false, true, true]),
            ("Web_1", [false, false, true, true]),
            ("example.com/Web", [false, false, true, false]),
            ("Example.com/web", [false; 4]),
            ("a/b/c", [false; 4]),
            ("-a", [false; 4]),
            ("é", [false; 4]),
            ("", [false, false, false, true]),
            (&long, [false, true, false, false]),
        ] {
            let rules = [dns_label, dns_subdomain, qualified_name, label_value];
            assert_eq!(rules.map(|rule| rule(text).is_ok()), expected, "{text}");
        }
    }
}
