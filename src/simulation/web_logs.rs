//! Simulates one week of HTTP traffic from customers and crawlers, and formats it as IIS and nginx
//! access logs.

use std::io;
use std::ops::Range;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::customer::{SessionAction, SimulatedSession};
use super::period::SIMULATION_START;
use super::rng::PortableRng;
use super::{GeneratedFile, SimulatedShop, compress_gzip};
use crate::data::{ProductIndex, TypedIndex};
use crate::util::time::Timestamp;

/// The UTC offset of the nginx log, which uses local time. The IIS log uses UTC.
const NGINX_UTC_OFFSET_HOURS: i64 = 9;
const IIS_FIELDS: &str = "date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip \
                          cs(User-Agent) cs(Cookie) cs(Referer) sc-status";
/// The IIS field list for the second half of the log, which simulates a configuration change.
const RECONFIGURED_IIS_FIELDS: &str = "date time c-ip cs-username cs-method cs-uri-stem cs-uri-query \
                                sc-status cs(User-Agent) cs(Cookie) cs(Referer)";

pub struct SimulatedLogs {
    pub iis: String,
    pub nginx: String,
    /// The number of clicks on cached pages, which appear only as the referrer of the next request.
    #[cfg_attr(
        not(feature = "internals"),
        expect(dead_code, reason = "the importer's tests read it")
    )]
    pub cached_page_count: usize,
}

impl SimulatedShop {
    /// The logs cover the sessions that start in this period, the tenth week.
    pub const LOG_PERIOD: Range<Timestamp> = Timestamp(SIMULATION_START.0 + 63 * Timestamp::DAY)
        ..Timestamp(SIMULATION_START.0 + 70 * Timestamp::DAY);

    pub fn generate_logs(&self) -> SimulatedLogs {
        let TrafficSimulator { mut rng, requests, cached_page_count, .. } =
            TrafficSimulator::simulate_period(&Self::LOG_PERIOD, self);
        // Simulates a load balancer that sends each request to a random server.
        let (iis, nginx): (Vec<_>, Vec<_>) =
            requests.into_iter().partition(|_| rng.sample_bernoulli(0.5));
        let (first_half, second_half) = iis.split_at(iis.len() / 2);
        SimulatedLogs {
            iis: format_iis_section(first_half, IIS_FIELDS)
                + &format_iis_section(second_half, RECONFIGURED_IIS_FIELDS),
            nginx: nginx.iter().map(format_nginx_line).collect(),
            cached_page_count,
        }
    }
}

impl SimulatedLogs {
    pub fn to_files(&self) -> io::Result<Vec<GeneratedFile>> {
        Ok(vec![
            ("logs/synthetic-iis.log.gz".into(), compress_gzip(self.iis.as_bytes())?),
            ("logs/synthetic-nginx.log.gz".into(), compress_gzip(self.nginx.as_bytes())?),
        ])
    }
}

fn replace_empty_with_dash(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}

/// Formats `request` in the combined log format, with the cookies as an extra field.
fn format_nginx_line(request: &HttpRequest) -> String {
    let HttpRequest { client_address: address, method, url, status, user_agent: agent, .. } =
        request;
    let time = Timestamp(request.time.0 + NGINX_UTC_OFFSET_HOURS * 60 * Timestamp::MINUTE)
        .format_with_pattern("%d/%b/%Y:%T");
    let [user, referrer, cookies] = [&request.user, &request.referrer, &request.cookies]
        .map(|text| replace_empty_with_dash(text));
    let size = if *status == 200 { 512 * url.len() } else { 0 };
    format!(
        "{address} - {user} [{time} +{NGINX_UTC_OFFSET_HOURS:02}00] \"{method} {url} HTTP/1.1\" {status} \
         {size} \"{referrer}\" \"{agent}\" \"{cookies}\"\n"
    )
}

fn format_iis_section(requests: &[HttpRequest], fields: &str) -> String {
    let start = requests.first().map_or(SimulatedShop::LOG_PERIOD.start, |request| request.time);
    let directives = [
        "#Software: Microsoft Internet Information Services 10.0".into(),
        "#Version: 1.0".into(),
        "#Remark: synthetic data, written by reclens".into(),
        format!("#Date: {start}"),
        format!("#Fields: {fields}"),
    ];
    let format_line =
        |request| fields.split(' ').map(|field| format_iis_field(request, field)).join(" ");
    directives
        .into_iter()
        .chain(requests.iter().map(format_line))
        .map(|line| line + "\r\n")
        .collect()
}

fn format_iis_field(request: &HttpRequest, field: &str) -> String {
    let (path, query) = request.url.split_once('?').unwrap_or((&request.url, ""));
    let text = match field {
        "date" => &request.time.format_with_pattern("%F"),
        "time" => &request.time.format_with_pattern("%T"),
        "s-ip" => "2001:db8:5e::1",
        "s-port" => "443",
        "c-ip" => &request.client_address,
        "cs-username" => &request.user,
        "cs-method" => request.method,
        "cs-uri-stem" => path,
        "cs-uri-query" => query,
        "sc-status" => &request.status.to_string(),
        "cs(User-Agent)" => request.user_agent,
        "cs(Cookie)" => &request.cookies,
        "cs(Referer)" => &request.referrer,
        _ => "",
    };
    replace_empty_with_dash(text).replace(' ', "+")
}

const SITE_URL: &str = "https://www.boutique.example";
/// The IPv4 /24 ranges reserved for documentation.
const IPV4_PREFIXES: [&str; 3] = ["192.0.2", "198.51.100", "203.0.113"];
const BROWSER_USER_AGENTS: [&str; 3] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/122.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_3 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.3 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0",
];
const CRAWLER_USER_AGENT: &str =
    "Mozilla/5.0 (compatible; ExampleBot/2.1; +https://crawler.example/about)";
const PAGES_PER_CRAWL: usize = 20;

/// One HTTP request. A missing text field is the empty string.
#[derive(Clone)]
pub struct HttpRequest {
    pub time: Timestamp,
    pub client_address: String,
    pub user: String,
    pub cookies: String,
    pub user_agent: &'static str,
    pub method: &'static str,
    pub url: String,
    pub status: u16,
    pub referrer: String,
}

pub struct TrafficSimulator<'a> {
    shop: &'a SimulatedShop,
    pub rng: PortableRng,
    pub requests: Vec<HttpRequest>,
    /// The number of clicks served from the browser cache, which no server logged.
    pub cached_page_count: usize,
}

impl<'a> TrafficSimulator<'a> {
    pub fn simulate_period(period: &Range<Timestamp>, shop: &'a SimulatedShop) -> Self {
        let rng = PortableRng::new(!shop.seed);
        let mut simulator = Self { shop, rng, requests: Vec::new(), cached_page_count: 0 };
        for session in
            shop.sessions.iter().filter(|session| period.contains(&session.get_start_time()))
        {
            simulator.simulate_session(session);
        }
        for midnight in (period.start.0..period.end.0).step_by(Timestamp::DAY as usize) {
            simulator.simulate_crawl(
                Timestamp(midnight + 180 * Timestamp::MINUTE),
                CRAWLER_USER_AGENT,
                "2001:db8:b07::1",
            );
            // This crawler uses a browser's user agent, but still requests robots.txt.
            simulator.simulate_crawl(
                Timestamp(midnight + 840 * Timestamp::MINUTE),
                BROWSER_USER_AGENTS[0],
                "2001:db8:b07::2",
            );
        }
        simulator.requests.sort_by_key(|request| request.time);
        simulator
    }

    /// Builds the first request of `session`. Of every five customers, two log in, two have only a
    /// cookie, and one is identified only by IP address.
    fn build_first_request(&mut self, session: &SimulatedSession) -> HttpRequest {
        let (customer, rng) = (session.customer.as_usize(), &mut self.rng);
        let mut request = HttpRequest::new(
            session.get_start_time(),
            BROWSER_USER_AGENTS[customer % BROWSER_USER_AGENTS.len()],
        );
        request.referrer = "https://search.example/".into();
        request.client_address =
            format!("{}.{}", rng.choose_item(&IPV4_PREFIXES), rng.sample_range(1..255));
        let token = PortableRng::new(customer as u64).sample_range(0..1 << 30);
        let session_id = rng.sample_range(0..1 << 30);
        request.cookies = format!("session={session_id:08x}; shopper={token:08x}{customer:03x}");
        match customer % 5 {
            0 | 1 => request.user = self.shop.customer_ids[customer].clone(),
            2 | 3 => {}
            _ => {
                (request.client_address, request.cookies) =
                    (format!("2001:db8::{customer:x}"), String::new())
            }
        }
        request
    }

    fn simulate_session(&mut self, session: &SimulatedSession) {
        let mut browser = self.build_first_request(session);
        browser.time.0 -= 20 * Timestamp::SECOND;
        self.load_page(&mut browser, "/".into(), "/images/window.webp");
        self.record_request(&browser, "GET", "/styles/site.css", 200);
        self.record_request(&browser, "GET", "/scripts/site.js?v=12", 304);
        if self.rng.sample_bernoulli(0.05) {
            self.record_request(&browser, "GET", "/shop/item.aspx?id=SOLD-OUT", 404);
        }
        let mut is_cached_page = false;
        for (index, (time, action)) in session.actions.iter().enumerate() {
            browser.time = *time;
            // A cached page appears in the log only as the referrer of the next request.
            let is_traceable = !is_cached_page && index + 1 < session.actions.len();
            let is_only_view =
                session.actions.iter().filter(|(_, other)| other == action).count() == 1;
            is_cached_page = false;
            match action {
                SessionAction::Click(product)
                    if is_traceable && is_only_view && self.rng.sample_bernoulli(0.06) =>
                {
                    browser.referrer = format!("{SITE_URL}{}", self.format_product_url(*product));
                    self.cached_page_count += 1;
                    is_cached_page = true;
                }
                action => self.simulate_action(&mut browser, action),
            }
        }
    }

    fn simulate_action(&mut self, browser: &mut HttpRequest, action: &SessionAction) {
        let products = &self.shop.products;
        match action {
            SessionAction::Click(product) => {
                let image_url = format!("/images/{}.jpg", products[*product].id);
                self.load_page(browser, self.format_product_url(*product), &image_url);
            }
            SessionAction::Search(text) => {
                let encoded_query =
                    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string().replace("%20", "+");
                self.load_page(
                    browser,
                    format!("/shop/find.aspx?words={encoded_query}"),
                    "/images/results.png",
                );
            }
            SessionAction::AddToBasket(_) => {
                self.record_request(browser, "POST", "/basket/add.aspx", 302)
            }
            SessionAction::RemoveFromBasket(product) => {
                let url = format!("/basket/remove.aspx?id={}", products[*product].id);
                self.record_request(browser, "POST", &url, 302);
            }
            SessionAction::FailedPayment | SessionAction::Payment(_) => {
                self.record_request(browser, "POST", "/order/pay.aspx", 200);
                browser.referrer = format!("{SITE_URL}/order/pay.aspx");
                browser.time.0 += 3 * Timestamp::SECOND;
                let page =
                    if *action == SessionAction::FailedPayment { "declined" } else { "done" };
                self.load_page(browser, format!("/order/{page}.aspx"), "/images/cards.svg");
            }
        }
    }

    fn simulate_crawl(&mut self, start: Timestamp, user_agent: &'static str, client_address: &str) {
        let mut crawler = HttpRequest {
            client_address: client_address.into(),
            ..HttpRequest::new(start, user_agent)
        };
        self.record_request(&crawler, "GET", "/robots.txt", 200);
        for _ in 0..PAGES_PER_CRAWL {
            crawler.time.0 += 2 * Timestamp::SECOND;
            let product =
                ProductIndex::from_usize(self.rng.sample_range(0..self.shop.products.len()));
            self.record_request(&crawler, "GET", &self.format_product_url(product), 200);
        }
    }

    fn format_product_url(&self, product: ProductIndex) -> String {
        format!("/shop/item.aspx?id={}", self.shop.products[product].id)
    }

    fn load_page(&mut self, browser: &mut HttpRequest, url: String, image_url: &str) {
        self.record_request(browser, "GET", &url, 200);
        browser.referrer = format!("{SITE_URL}{url}");
        self.record_request(browser, "GET", image_url, 200);
    }

    fn record_request(
        &mut self,
        template: &HttpRequest,
        method: &'static str,
        url: &str,
        status: u16,
    ) {
        self.requests.push(HttpRequest { method, url: url.into(), status, ..template.clone() });
    }
}

impl HttpRequest {
    fn new(time: Timestamp, user_agent: &'static str) -> Self {
        let [client_address, user, cookies, url, referrer] = Default::default();
        Self {
            time,
            client_address,
            user,
            cookies,
            user_agent,
            method: "GET",
            url,
            status: 200,
            referrer,
        }
    }
}
