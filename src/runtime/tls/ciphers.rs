//! Protocol versions and cipher suites, from lists in OpenSSL's notation.
//!
//! rustls has fewer of both than OpenSSL. Leaving out what it lacks only makes a list stricter, so
//! that is allowed. A list that leaves nothing, or rules out something unknown, is refused.

use rustls::crypto::ring::cipher_suite::*;
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::Refusal;
use crate::control::config::TlsSettings;

type Versions = Vec<&'static SupportedProtocolVersion>;

struct Suite {
    suite: SupportedCipherSuite,
    /// OpenSSL's name, then the other words that select it.
    words: &'static str,
}

/// Each list is in OpenSSL's order of preference.
#[rustfmt::skip]
static SUITES_13: [Suite; 3] = [
    Suite { suite: TLS13_AES_256_GCM_SHA384, words: "TLS_AES_256_GCM_SHA384" },
    Suite { suite: TLS13_CHACHA20_POLY1305_SHA256, words: "TLS_CHACHA20_POLY1305_SHA256" },
    Suite { suite: TLS13_AES_128_GCM_SHA256, words: "TLS_AES_128_GCM_SHA256" },
];
#[rustfmt::skip]
static SUITES_12: [Suite; 6] = [
    Suite { suite: TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, words: "ECDHE-ECDSA-AES256-GCM-SHA384 ECDSA aECDSA AES AES256 AESGCM" },
    Suite { suite: TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, words: "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AES256 AESGCM" },
    Suite { suite: TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, words: "ECDHE-ECDSA-CHACHA20-POLY1305 ECDSA aECDSA CHACHA20" },
    Suite { suite: TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, words: "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20" },
    Suite { suite: TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, words: "ECDHE-ECDSA-AES128-GCM-SHA256 ECDSA aECDSA AES AES128 AESGCM" },
    Suite { suite: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, words: "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AES128 AESGCM" },
];
const WORDS_FOR_ALL: &str = "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";
const WORDS_FOR_NONE: &str = "COMPLEMENTOFALL COMPLEMENTOFDEFAULT MEDIUM LOW EXP EXPORT EXPORT40 \
    EXPORT56 NULL eNULL aNULL RSA kRSA DH DHE EDH kDHE kEDH ADH AECDH DSS aDSS PSK aPSK kPSK \
    kRSAPSK kDHEPSK kECDHEPSK SRP aSRP kSRP KRB5 aGOST kGOST SSLv2 SSLv3 TLSv1 TLSv1.0 DES 3DES \
    RC2 RC4 IDEA SEED ARIA ARIAGCM CAMELLIA CAMELLIA128 CAMELLIA256 AESCCM AESCCM8 CBC MD5 SHA SHA1 \
    SHA256 SHA384";

impl Suite {
    fn name(&self) -> &'static str {
        self.words.split(' ').next().unwrap_or_default()
    }

    /// Words that are joined by `+` must all hold.
    fn is_selected_by(&self, selector: &str) -> bool {
        selector.split('+').all(|word| has(self.words, word) || has(WORDS_FOR_ALL, word))
    }
}

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

pub(super) fn choose(
    settings: &TlsSettings,
) -> Result<(Versions, Vec<SupportedCipherSuite>), Refusal> {
    let [protocols, ciphersuites, ciphers] =
        [&settings.protocols, &settings.ciphersuites, &settings.ciphers]
            .map(|list| String::from_utf8_lossy(list));
    let versions = versions(&protocols).map_err(|cause| ("tls-protocols", cause))?;
    let mut suites = Vec::new();
    if versions.contains(&&TLS13) {
        suites.extend(suites_13(&ciphersuites).map_err(|cause| ("tls-ciphersuites", cause))?);
    }
    if versions.contains(&&TLS12) {
        suites.extend(suites_12(&ciphers).map_err(|cause| ("tls-ciphers", cause))?);
    }
    Ok((versions, suites.iter().map(|chosen| chosen.suite).collect()))
}

fn versions(list: &str) -> Result<Versions, String> {
    if list.trim().is_empty() {
        return Ok(vec![&TLS13, &TLS12]);
    }
    let mut versions = Vec::new();
    for name in list.split_whitespace() {
        match &*name.to_ascii_lowercase() {
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1" | "tlsv1.1" => log::warn!("tls-protocols names {name}, which is never used"),
            _ => return Err(format!("{name} is not a protocol; name TLSv1.2, TLSv1.3 or both")),
        }
    }
    if versions.is_empty() {
        return Err("slotwise has only TLSv1.2 and TLSv1.3; name one or both".into());
    }
    Ok(versions)
}

fn suites_13(list: &str) -> Result<Vec<&'static Suite>, String> {
    if list.is_empty() {
        return Ok(SUITES_13.iter().collect());
    }
    let find = |name: &str| SUITES_13.iter().find(|suite| suite.name() == name.trim());
    some(list.split(':').filter_map(find).collect(), &SUITES_13)
}

fn suites_12(list: &str) -> Result<Vec<&'static Suite>, String> {
    let list = if list.is_empty() { "DEFAULT" } else { list };
    let (mut chosen, mut banned): (Vec<&Suite>, _) = (Vec::new(), Vec::new());
    let rules = list.replace('@', ":@");
    for rule in rules.split([':', ',', ';', ' ']).filter(|rule| !rule.is_empty()) {
        let (operator, selector) =
            rule.split_at(usize::from(rule.starts_with(['!', '-', '+', '@'])));
        let is_selected = |suite: &&Suite| suite.is_selected_by(selector);
        match (operator, selector) {
            ("@", "STRENGTH") => chosen.sort_by_key(|suite| has(suite.words, "AES128")),
            // Nothing that rustls accepts is below level 2.
            ("@", "SECLEVEL=0" | "SECLEVEL=1" | "SECLEVEL=2") => {}
            ("@", _) => return Err(format!("slotwise cannot enforce {rule}; leave it out")),
            ("!" | "-", _) if !selector.split('+').all(is_known) => {
                return Err(format!(
                    "slotwise cannot tell what {rule} rules out; list the ciphers"
                ));
            }
            ("!" | "-", _) => {
                chosen.retain(|suite| !is_selected(suite));
                banned.extend((operator == "!").then_some(selector));
            }
            ("+", _) => chosen.sort_by_key(is_selected),
            _ => {
                for suite in SUITES_12.iter().filter(is_selected) {
                    if !chosen.iter().any(|other| other.suite == suite.suite) {
                        chosen.push(suite);
                    }
                }
            }
        }
    }
    chosen.retain(|suite| !banned.iter().any(|selector| suite.is_selected_by(selector)));
    some(chosen, &SUITES_12)
}

/// A word with a hyphen is the name of one suite.
fn is_known(word: &str) -> bool {
    let is_selecting = SUITES_12.iter().any(|suite| suite.is_selected_by(word));
    is_selecting || word.contains('-') || has(WORDS_FOR_NONE, word)
}

fn some(chosen: Vec<&'static Suite>, all: &[Suite]) -> Result<Vec<&'static Suite>, String> {
    if chosen.is_empty() {
        let names: Vec<_> = all.iter().map(Suite::name).collect();
        return Err(format!("it allows none that slotwise has, which are {}", names.join(":")));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(list: &str) -> Result<Vec<usize>, String> {
        let position = |chosen: &&Suite| SUITES_12.iter().position(|it| it.suite == chosen.suite);
        Ok(suites_12(list)?.iter().filter_map(position).collect())
    }

    #[test]
    fn cipher_lists_mean_what_they_do_in_openssl() {
        for (list, expected) in [
            ("DEFAULT:!MEDIUM", &[0, 1, 2, 3, 4, 5][..]),
            ("HIGH:!aNULL:!MD5:!RSA:!AES128-SHA256@SECLEVEL=2", &[0, 1, 2, 3, 4, 5]),
            ("AES128-SHA:ECDHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-GCM-SHA384", &[5, 1]),
            ("ECDHE+AESGCM+aRSA, CHACHA20", &[1, 5, 2, 3]),
            ("ALL:-AES:AES128", &[2, 3, 4, 5]),
            ("ALL:!AES:AES128", &[2, 3]),
            ("ALL:+ECDSA", &[1, 3, 5, 0, 2, 4]),
            ("AES128:AES256:@STRENGTH", &[0, 1, 4, 5]),
        ] {
            assert_eq!(positions(list).as_deref(), Ok(expected), "{list}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (refusal, cause) in [
            (positions("AES128-SHA").err(), "allows none"),
            (positions("ALL:!FIPS").err(), "what !FIPS rules out"),
            (positions("ALL:@SECLEVEL=4").err(), "cannot enforce"),
            (suites_13("TLS_AES_128_CCM_SHA256").err(), "allows none"),
            (versions("TLSv1.1").err(), "has only"),
            (versions("TLSv1.2 SSLv3").err(), "SSLv3 is not"),
        ] {
            assert!(refusal.as_ref().is_some_and(|text| text.contains(cause)), "{refusal:?}");
        }
        assert_eq!(versions("tlsv1.1\tTLSV1.2"), Ok(vec![&TLS12]));
    }
}
