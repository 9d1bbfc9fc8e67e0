//! The name rules that a work's spec needs.

use crate::findings::{Fault, Findings};

type Checked = Result<(), &'static str>;

pub fn dns_label(text: &str) -> Checked {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let valid = (1..=63).contains(&text.len())
        && text.bytes().all(allowed)
        && text.trim_matches('-') == text;
    valid.then_some(()).ok_or("must be a lower-case DNS label")
}

pub fn dns_subdomain(text: &str) -> Checked {
    text.split('.').try_for_each(dns_label)
}

pub fn check(rule: fn(&str) -> Checked, text: &str, field: &str, findings: &mut Findings) {
    if let Err(detail) = rule(text) {
        findings.error(Fault::Invalid, field, detail);
    }
}

pub fn qualified_name(text: &str) -> Checked {
    let plain = text.to_lowercase().replace(['/', '_'], ".");
    dns_subdomain(&plain).map_err(|_| "must be a name such as Ready or example.com/Ready")
}
