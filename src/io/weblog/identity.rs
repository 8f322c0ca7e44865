//! User identification: extracts each request's identity, and stitches addresses, cookies and logins
//! into customers.
//!
//! A login can identify requests made weeks earlier, so requests are first grouped into sessions,
//! and sessions are mapped to customers after all logs are read.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::cleansing::{NOISE_LISTS, UserAgent};
use super::line::{LogLine, split_at_separator};
use super::rules::ImportRules;
use crate::util::time::Timestamp;
use crate::util::{Cause, Error, Result};

/// Placeholder values for anonymous visitors. Using one as an identity would merge unrelated
/// visitors.
const ANONYMOUS_PLACEHOLDERS: &[&str] = &[
    "",
    "-",
    "0",
    "anon",
    "anonymous",
    "deleted",
    "false",
    "guest",
    "n/a",
    "nil",
    "nobody",
    "none",
    "null",
    "(null)",
    "redacted",
    "unauthenticated",
    "undefined",
    "unknown",
];

/// A 128-bit hash that identifies a browser. It is never written to disk, because the hash of an IP
/// address can be reversed by brute force.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct BrowserKey([u64; 2]);

impl BrowserKey {
    pub fn from_value(value: impl Hash) -> Self {
        let mut hasher = SipHasher13::new();
        value.hash(&mut hasher);
        let hash = hasher.finish128();
        Self([hash.h1, hash.h2])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdentitySource {
    Login,
    /// A cookie or a query parameter.
    Token,
    Address,
}

#[derive(Debug)]
pub struct RequestIdentity {
    /// The authenticated user name.
    pub login: Option<Box<str>>,
    /// The hash of the first available of: the token, the address with the user agent, and the
    /// login.
    pub browser_key: BrowserKey,
    pub identity_source: IdentitySource,
    /// For a browser with a token, its address-based key from before the token was issued.
    pub address_key: Option<BrowserKey>,
}

impl RequestIdentity {
    pub fn new(
        line: &LogLine,
        rules: &ImportRules,
        login: Option<Box<str>>,
        address: Option<IpAddr>,
        agent: UserAgent,
    ) -> Option<Self> {
        let address_agent_key = match address {
            Some(address) => Some(BrowserKey::from_value((address, agent.hash))),
            None => filter_placeholder(line.address)
                .map(|host| BrowserKey::from_value((host, agent.hash))),
        };
        let (browser_key, identity_source, address_key) =
            match (find_token(line, rules), address_agent_key) {
                (Some(token), _) => {
                    (BrowserKey::from_value(token), IdentitySource::Token, address_agent_key)
                }
                (None, Some(address_agent_key)) => {
                    (address_agent_key, IdentitySource::Address, None)
                }
                (None, None) => {
                    (BrowserKey::from_value(login.as_ref()?), IdentitySource::Login, None)
                }
            };
        Some(Self { login, browser_key, identity_source, address_key })
    }
}

/// Returns `value`, or `None` if it is in `ANONYMOUS_PLACEHOLDERS`.
pub fn filter_placeholder(value: &[u8]) -> Option<&[u8]> {
    (!ANONYMOUS_PLACEHOLDERS
        .iter()
        .any(|placeholder| placeholder.as_bytes().eq_ignore_ascii_case(value)))
    .then_some(value)
}

fn find_token<'a>(line: &LogLine<'a>, rules: &ImportRules) -> Option<&'a [u8]> {
    find_cookie(line, rules).or_else(|| {
        let name = rules.parameter.as_ref()?.as_bytes();
        filter_placeholder(
            line.url.iter_parameters().find(|parameter| parameter.0.eq_ignore_ascii_case(name))?.1,
        )
    })
}

pub fn find_cookie<'a>(line: &LogLine<'a>, rules: &ImportRules) -> Option<&'a [u8]> {
    let (cookies, name) = (line.cookies, rules.cookie.as_ref()?.as_bytes());
    memchr::memchr_iter(b'=', cookies).find_map(|offset| {
        // IIS writes the space after a semicolon as `+`, and a labeled field starts after `=`.
        let before = cookies[..offset].strip_suffix(name)?;
        before.last().is_none_or(|b| b"; +\"=\t".contains(b)).then_some(())?;
        // The value may be quoted, and each server escapes the quotes differently.
        let value = &cookies[offset + 1..];
        let quotes: [&[u8]; 3] = [br#"\""#, br"\x22", b"\""];
        let value = quotes.iter().find_map(|quote| value.strip_prefix(*quote)).unwrap_or(value);
        filter_placeholder(value.split(|b| matches!(b, b';' | b' ' | b'"' | b'\t')).next().map(
            |value| value.strip_suffix(br"\x22").or(value.strip_suffix(br"\")).unwrap_or(value),
        )?)
    })
}

/// A log with a single address and at least this many user agents is assumed to be behind a proxy.
const MIN_PROXY_AGENT_COUNT: usize = 5;

/// Returns the first forwarded address that is not a proxy, or else the peer address of `line`.
/// Returns `None` for a host name.
pub fn find_client_address(line: &LogLine) -> Option<IpAddr> {
    let tokens = line.forwarded.split(|b| matches!(b, b' ' | b'"' | b',' | b'\t'));
    let forwarded = tokens
        .filter_map(|token| parse_ip_address(strip_forwarded_label(token)))
        .find(|ip| !is_proxy(ip));
    forwarded.or_else(|| {
        let peer_address = parse_ip_address(line.address);
        // Intranet visitors also have private addresses. An address with a port belongs to a
        // backend.
        let first_forwarded =
            line.forwarded.split(|b| matches!(b, b'"' | b',')).find(|w| !w.is_empty());
        let private_address = first_forwarded
            .and_then(|first_forwarded| str::from_utf8(first_forwarded).ok()?.parse().ok());
        private_address
            .filter(|_| peer_address.is_none_or(|peer_address| is_proxy(&peer_address)))
            .or(peer_address)
    })
}

/// Strips the label from a `token` such as `xff=192.0.2.1`. Other labels may be cookie names and are
/// retained.
fn strip_forwarded_label(token: &[u8]) -> &[u8] {
    const LABEL_SUFFIXES: [&[u8]; 5] = [b"xff", b"for", b"forwarded", b"real_ip", b"client_ip"];
    let (label, value) = split_at_separator(token, b'=');
    if LABEL_SUFFIXES.iter().any(|suffix| label.ends_with(suffix)) { value } else { token }
}

/// Parses `token` as an IP address, discarding the per-connection port that some servers append.
fn parse_ip_address(token: &[u8]) -> Option<IpAddr> {
    token.last().filter(|last_byte| last_byte.is_ascii_hexdigit())?;
    let text = str::from_utf8(token).ok()?;
    let address = text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}

fn is_proxy(address: &IpAddr) -> bool {
    NOISE_LISTS.proxies.iter().any(|network| network.contains(address))
}

/// Statistics for detecting whether the logged addresses belong to a proxy instead of the visitors.
#[derive(Debug, Default)]
pub struct AddressStats {
    request_count: usize,
    proxy_request_count: usize,
    /// Up to two distinct addresses.
    addresses: BTreeSet<IpAddr>,
    /// Up to [`MIN_PROXY_AGENT_COUNT`] distinct user agent hashes.
    agent_hashes: BTreeSet<u64>,
}

impl AddressStats {
    pub fn record_request(&mut self, address: IpAddr, agent_hash: u64) {
        self.request_count += 1;
        self.proxy_request_count += usize::from(is_proxy(&address));
        extend_bounded_set(2, &mut self.addresses, [address]);
        extend_bounded_set(MIN_PROXY_AGENT_COUNT, &mut self.agent_hashes, [agent_hash]);
    }

    pub fn merge(&mut self, other: Self) {
        self.request_count += other.request_count;
        self.proxy_request_count += other.proxy_request_count;
        extend_bounded_set(2, &mut self.addresses, other.addresses);
        extend_bounded_set(MIN_PROXY_AGENT_COUNT, &mut self.agent_hashes, other.agent_hashes);
    }

    /// Returns whether over 90% of requests come from proxy networks, or a single address has many
    /// user agents. The threshold tolerates a few requests that bypass the proxy.
    pub fn is_behind_proxy(&self) -> bool {
        self.proxy_request_count * 10 > self.request_count * 9
            || (self.addresses.len() == 1 && self.agent_hashes.len() == MIN_PROXY_AGENT_COUNT)
    }
}

fn extend_bounded_set<T: Ord>(
    max_len: usize,
    set: &mut BTreeSet<T>,
    values: impl IntoIterator<Item = T>,
) {
    for value in values {
        if set.len() < max_len {
            set.insert(value);
        }
    }
}

const MAX_SESSION_COUNT: usize = 1_000_000_000;
/// The minimum browser count for classifying a login as shared. Below it, a login that dominates a
/// short log may belong to a single user.
const MIN_SHARED_LOGIN_BROWSERS: usize = 4;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SessionIndex(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct BrowserIndex(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct LoginIndex(u32);

/// An index into all logins followed by all browsers, which identifies one customer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IdentityIndex(u32);

impl IdentityIndex {
    pub fn as_usize(self) -> usize {
        self.0 as usize
    }
}

/// Consecutive requests of one browser within the visit timeout, with at most one login.
struct BrowserSession {
    browser: BrowserIndex,
    login: Option<LoginIndex>,
}

struct BrowserState {
    index: BrowserIndex,
    /// The most recent session and the timestamp of its last request.
    latest_session: Option<(SessionIndex, Timestamp)>,
    is_robot: bool,
}

impl BrowserState {
    fn find_open_session(&self, time: Timestamp) -> Option<SessionIndex> {
        let (session, last_request_time) = self.latest_session?;
        ((time.0 - last_request_time.0).abs() <= Timestamp::SESSION_TIMEOUT).then_some(session)
    }
}

#[derive(Default)]
pub struct Sessionizer {
    sessions: Vec<BrowserSession>,
    browsers: HashMap<BrowserKey, BrowserState>,
    /// Indexed by `BrowserIndex`.
    identity_sources: Vec<IdentitySource>,
    login_names: HashMap<Box<str>, LoginIndex>,
}

impl Sessionizer {
    /// Marks the browser of `identity` as a robot, after it has requested robots.txt.
    pub fn mark_robot(&mut self, identity: &RequestIdentity) {
        self.get_or_insert_browser(identity).is_robot = true;
    }

    /// Assigns a request to a session, or returns `None` for a robot. Requests must arrive in time
    /// order.
    pub fn assign_session(
        &mut self,
        identity: RequestIdentity,
        time: Timestamp,
    ) -> Result<Option<SessionIndex>> {
        let browser = self.get_or_insert_browser(&identity);
        if browser.is_robot {
            return Ok(None);
        }
        let (index, open_session) = (browser.index, browser.find_open_session(time));
        let next_login = LoginIndex(self.login_names.len() as u32);
        let login =
            identity.login.map(|login| *self.login_names.entry(login).or_insert(next_login));
        let open_session = open_session
            .or_else(|| self.take_address_session(identity.address_key?, time))
            .filter(|open_session| {
                let session_login = self.sessions[open_session.0 as usize].login;
                session_login.zip(login).is_none_or(|(session_login, login)| session_login == login)
            });
        let session = open_session.map_or_else(|| self.start_session(index), Ok)?;
        let entry = &mut self.sessions[session.0 as usize];
        *entry = BrowserSession { browser: index, login: entry.login.or(login) };
        if let Some(browser) = self.browsers.get_mut(&identity.browser_key) {
            browser.latest_session = Some((session, time));
        }
        Ok(Some(session))
    }

    fn get_or_insert_browser(&mut self, identity: &RequestIdentity) -> &mut BrowserState {
        self.browsers.entry(identity.browser_key).or_insert_with(|| {
            let index = BrowserIndex(self.identity_sources.len() as u32);
            self.identity_sources.push(identity.identity_source);
            BrowserState { index, latest_session: None, is_robot: false }
        })
    }

    /// Detaches and returns the open session of `address_key`. A browser's first request has no
    /// cookie, so its session starts under the address.
    fn take_address_session(
        &mut self,
        address_key: BrowserKey,
        time: Timestamp,
    ) -> Option<SessionIndex> {
        let browser = self.browsers.get_mut(&address_key)?;
        browser.find_open_session(time).inspect(|_| browser.latest_session = None)
    }

    fn start_session(&mut self, browser: BrowserIndex) -> Result<SessionIndex> {
        if self.sessions.len() == MAX_SESSION_COUNT {
            let cause = Cause::from_limit("the import", MAX_SESSION_COUNT, "visits", None);
            return Err(Error::new_unreadable(cause).with_remedy("import fewer days"));
        }
        self.sessions.push(BrowserSession { browser, login: None });
        Ok(SessionIndex(self.sessions.len() as u32 - 1))
    }

    /// Maps each session to its login. A session without one is mapped to its browser's login if
    /// there is exactly one, and otherwise to the browser.
    pub fn into_customer_mapping(self) -> CustomerMapping {
        let Self { sessions, identity_sources, login_names, .. } = self;
        let login_names = login_names.into_iter().sorted_unstable_by_key(|(_, index)| *index);
        let login_names = login_names.map(|(login, _)| login).collect_vec();
        let logins = sessions.iter().filter_map(|session| Some((session.browser, session.login?)));
        let mut logins = logins.sorted_unstable().dedup().collect_vec();
        let active_browsers =
            sessions.iter().map(|session| session.browser).sorted_unstable().dedup();
        let shared_login = detect_shared_login(&logins, active_browsers.count());
        let shared_login_index = shared_login.map(|(login, _)| login);
        logins.retain(|&(_, login)| Some(login) != shared_login_index);

        let mut browser_logins = vec![None; identity_sources.len()];
        for login_group in logins.chunk_by(|a, b| a.0 == b.0) {
            if let &[(browser, login)] = login_group {
                browser_logins[browser.0 as usize] = Some(login);
            }
        }
        let resolve_identity = |session: &BrowserSession| {
            let login = session.login.filter(|&login| Some(login) != shared_login_index);
            let login = login.or(browser_logins[session.browser.0 as usize]);
            IdentityIndex(
                login.map_or(login_names.len() as u32 + session.browser.0, |login| login.0),
            )
        };
        CustomerMapping {
            session_identities: sessions.iter().map(resolve_identity).collect(),
            shared_login: shared_login
                .map(|(login, count)| (login_names[login.0 as usize].to_string(), count)),
            login_names,
            identity_sources,
        }
    }
}

/// Returns the login used by over two thirds of `browser_count` browsers, with its browser count.
/// Such a login is a site-wide credential rather than a customer.
fn detect_shared_login(
    logins: &[(BrowserIndex, LoginIndex)],
    browser_count: usize,
) -> Option<(LoginIndex, usize)> {
    let counts = logins.iter().map(|&(_, login)| login).counts().into_iter();
    let (login, count) = counts.max_by_key(|&(login, count)| (count, login))?;
    (count >= MIN_SHARED_LOGIN_BROWSERS && count * 3 > browser_count * 2).then_some((login, count))
}

/// The mapping from sessions to customers.
pub struct CustomerMapping {
    session_identities: Vec<IdentityIndex>,
    login_names: Vec<Box<str>>,
    identity_sources: Vec<IdentitySource>,
    pub shared_login: Option<(String, usize)>,
}

impl CustomerMapping {
    /// Returns the exclusive upper bound of `IdentityIndex` values.
    pub fn count_identities(&self) -> usize {
        self.login_names.len() + self.identity_sources.len()
    }

    pub fn get_identity(&self, session: SessionIndex) -> IdentityIndex {
        self.session_identities[session.0 as usize]
    }

    pub fn get_login(&self, identity: IdentityIndex) -> Option<&str> {
        self.login_names.get(identity.as_usize()).map(|login| &**login)
    }

    pub fn get_identity_source(&self, identity: IdentityIndex) -> IdentitySource {
        let browser = identity.as_usize().checked_sub(self.login_names.len());
        browser.map_or(IdentitySource::Login, |browser| self.identity_sources[browser])
    }
}
