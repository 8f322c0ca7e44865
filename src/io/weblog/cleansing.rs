//! The cleansing stage: drops requests for static assets, robot traffic, failures and redirects.

use std::sync::LazyLock;

use hashbrown::HashMap;
use ipnet::IpNet;
use serde::Deserialize;
use siphasher::sip::SipHasher13;

use super::line::LogLine;
use super::outcome::LineOutcome;
use super::rules::ImportRules;

#[derive(Clone)]
pub struct NoiseFilter {
    /// File names that have an asset extension but appear in a rule, such as a tracking pixel.
    exempt_file_names: Vec<String>,
}

impl NoiseFilter {
    pub fn new(rules: &ImportRules) -> Self {
        let urls = rules.url_rules.iter().flat_map(|rule| rule.url.iter().chain(&rule.confirm));
        let file_names = urls.filter_map(|url| url.split('?').next()?.rsplit('/').next());
        let exempt_names = file_names.filter(|file_name| has_asset_extension(file_name.as_bytes()));
        Self { exempt_file_names: exempt_names.map(String::from).collect() }
    }

    pub fn find_drop_reason(
        &self,
        line: &LogLine,
        agent_classifier: &mut AgentClassifier,
    ) -> Option<LineOutcome> {
        Some(match line.status {
            _ if line.method == b"GET" && self.is_asset(line.url.path) => LineOutcome::Asset,
            _ if agent_classifier.classify_agent(line.agent).is_robot => LineOutcome::Robot,
            ..200 | 400.. => LineOutcome::Failed,
            // The browser repeats these requests at the new URL. 302 and 303 are retained, because
            // they follow a successful form submission.
            301 | 307 | 308 => LineOutcome::Redirected,
            _ if !matches!(line.method, b"GET" | b"POST" | b"PUT" | b"PATCH" | b"DELETE") => {
                LineOutcome::OtherMethod
            }
            _ => return None,
        })
    }

    fn is_asset(&self, path: &[u8]) -> bool {
        let file_name = path.rsplit(|&b| b == b'/').next().unwrap_or_default();
        has_asset_extension(file_name) && !contains_ignore_case(file_name, &self.exempt_file_names)
    }
}

fn has_asset_extension(file_name: &[u8]) -> bool {
    memchr::memrchr(b'.', file_name).is_some_and(|dot_index| {
        contains_ignore_case(&file_name[dot_index + 1..], &NOISE_LISTS.assets)
    })
}

fn contains_ignore_case(value: &[u8], candidates: &[String]) -> bool {
    candidates.iter().any(|candidate| candidate.as_bytes().eq_ignore_ascii_case(value))
}

const MAX_CACHED_AGENTS: usize = 10_000;
const MAX_AGENT_BYTES: usize = 1000;

static KNOWN_ROBOTS: LazyLock<isbot::Bots> = LazyLock::new(isbot::Bots::default);

#[derive(Debug, Clone, Copy)]
pub struct UserAgent {
    pub is_robot: bool,
    pub hash: u64,
}

/// Classifies user agents and caches the results, because a log has few distinct agents.
#[derive(Clone)]
pub struct AgentClassifier<'a> {
    rules: &'a ImportRules,
    cache: HashMap<Box<[u8]>, UserAgent>,
}

impl<'a> AgentClassifier<'a> {
    pub fn new(rules: &'a ImportRules) -> Self {
        Self { rules, cache: HashMap::new() }
    }

    pub fn classify_agent(&mut self, field: &[u8]) -> UserAgent {
        let field = &field[..field.len().min(MAX_AGENT_BYTES)];
        if let Some(&agent) = self.cache.get(field) {
            return agent;
        }
        if self.cache.len() == MAX_CACHED_AGENTS {
            self.cache.clear();
        }
        let text = normalize_agent(&String::from_utf8_lossy(field));
        let hash = SipHasher13::new().hash(text.as_bytes());
        let agent = UserAgent { is_robot: self.is_robot(&text), hash };
        self.cache.insert(field.into(), agent);
        agent
    }

    fn is_robot(&self, agent: &str) -> bool {
        let lowercase = agent.to_lowercase();
        let matches_builtin = |substrings: &[String]| {
            substrings.iter().any(|substring| lowercase.contains(substring))
        };
        let matches_configured = |substrings: &[String]| {
            let mut substrings = substrings.iter().filter(|substring| !substring.trim().is_empty());
            substrings
                .any(|substring| lowercase.contains(&normalize_agent(substring).to_lowercase()))
        };
        // A missing or hashed user agent cannot be classified, so it is not treated as a robot.
        let is_redacted = agent.bytes().all(|b| b.is_ascii_hexdigit());
        if matches_configured(&self.rules.robots) {
            true
        } else if is_redacted
            || matches_configured(&self.rules.not_robots)
            || matches_builtin(&NOISE_LISTS.not_robots)
        {
            false
        } else {
            !matches_builtin(&NOISE_LISTS.browsers)
                || matches_builtin(&NOISE_LISTS.robots)
                || KNOWN_ROBOTS.is_bot(agent)
        }
    }
}

/// Replaces `+` with a space, undoing the IIS encoding so that `agent` is equal across servers.
fn normalize_agent(agent: &str) -> String {
    agent.replace('+', " ")
}

pub static NOISE_LISTS: LazyLock<NoiseLists> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../assets/weblog/noise.toml"))
        .expect("assets/weblog/noise.toml should be valid")
});

/// The built-in lists for detecting assets, robots and proxies, documented in
/// `assets/weblog/noise.toml`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NoiseLists {
    pub assets: Vec<String>,
    pub robots: Vec<String>,
    pub browsers: Vec<String>,
    pub not_robots: Vec<String>,
    pub proxies: Vec<IpNet>,
}
