use serde_json::json;

use super::wait::LONGEST_HINT;
use super::*;

#[test]
fn an_echo_of_the_prompt_is_no_lack_of_credit() {
    let body = r#"{"detail":[{"msg":"Field required","input":"为什么提示余额不足"}]}"#;
    assert_eq!(classify(StatusCode::BAD_REQUEST, &HeaderMap::new(), body.as_bytes(), &[]), Fault::Rejected);
}

#[test]
fn tells_what_waiting_cures_from_what_it_cannot() {
    let cases = [
        (429, r#"{"error":{"code":"rate_limit_exceeded"}}"#, Fault::Throttled),
        (429, r#"{"error":{"type":"insufficient_quota","code":null}}"#, Fault::NoCredit),
        (429, r#"{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#, Fault::NoCredit),
        (429, r#"{"error":{"message":"Request too large for gpt-4o: Limit 9, Requested 10"}}"#, Fault::AboveLimit),
        (403, r#"{"error":{"message":"用户额度不足"}}"#, Fault::NoCredit),
        (503, r#"{"error":{"code":"model_not_found"}}"#, Fault::UnknownModel),
        (
            413,
            r#"{"error":{"code":"chunk_too_large","message":"exceeds 8K tokens"}}"#,
            Fault::MessageTooLarge(Some(8000)),
        ),
        (502, "<html>Bad Gateway</html>", Fault::ServerError),
        (200, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Fault::Overloaded),
        (200, r#"{"error":{"code":429}}"#, Fault::Throttled),
        (200, r#"{"response":{"error":{"code":"invalid_prompt"}}}"#, Fault::Filtered),
        (200, r#"{"error":"boom"}"#, Fault::ServerError),
        (302, "", Fault::Rejected),
        (429, r#"{"error":{"code":"insufficient_quota","message":"Allocated quota exceeded."}}"#, Fault::Throttled),
        (429, r#"{"error":{"code":"insufficient_quota","message":"Free allocated quota exceeded."}}"#, Fault::NoCredit),
        (429, r#"{"error":{"code":"usage_limit_reached","message":"Try again in 2s."}}"#, Fault::Throttled),
        (429, r#"{"error":{"code":"usage_limit_reached","message":"Try again in 2h."}}"#, Fault::NoCredit),
        (200, r#"{"response":{"error":{"code":"failed_to_download_image"}}}"#, Fault::Rejected),
        (200, r#"{"response":{"error":{"code":"a_code_of_next_year"}}}"#, Fault::Rejected),
        (200, r#"{"base_resp":{"status_code":1002,"status_msg":"rate limit"}}"#, Fault::Throttled),
        (200, r#"{"base_resp":{"status_code":1008,"status_msg":"insufficient balance"}}"#, Fault::NoCredit),
        (422, r#"{"detail":[{"msg":"Field required","input":"maximum context length is 9 tokens"}]}"#, Fault::Rejected),
    ];
    for (status, body, expected) in cases {
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(classify(status, &HeaderMap::new(), body.as_bytes(), &[]), expected, "{body}");
    }
}

#[test]
fn reads_every_form_of_retry_after() {
    let hint = |pairs: &[(&'static str, &str)], body: &str| {
        let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        retry_after(&headers, body.as_bytes()).map(|wait| wait.as_millis())
    };
    assert_eq!(hint(&[("retry-after", "1.5")], ""), Some(1500));
    assert_eq!(hint(&[("retry-after", "9"), ("retry-after-ms", "250")], ""), Some(250));
    let dated = [("retry-after", "Sun, 06 Nov 1994 08:49:40 GMT"), ("date", "Sun, 06 Nov 1994 08:49:37 GMT")];
    assert_eq!(hint(&dated, ""), Some(3000));
    assert_eq!(hint(&[("retry-after", "-4")], ""), Some(0));
    assert_eq!(hint(&[("retry-after", "1e99")], ""), Some(LONGEST_HINT.as_millis()));
    assert_eq!(hint(&[("retry-after", "NaN")], ""), None);
    assert_eq!(hint(&[], r#"{"error":{"message":"Please try again in 1.2s. Visit us."}}"#), Some(1200));
}

#[test]
fn reported_errors_mean_what_their_reports_say() {
    let reports: toml::Table = include_str!("../../../tests/fixtures/provider-errors.toml").parse().unwrap();
    let misread = reports["errors"].as_array().unwrap().iter().filter_map(|report| {
        let (code, message) = (report.get("code").and_then(|code| code.as_str()), report["message"].as_str());
        let body = json!({"error": {"code": code, "message": message}}).to_string();
        let status = StatusCode::from_u16(report["status"].as_integer().unwrap() as u16).unwrap();
        let fault = classify(status, &HeaderMap::new(), body.as_bytes(), &[]).label();
        (report["fault"].as_str() != Some(fault)).then(|| format!("{fault}: {body}"))
    });
    assert_eq!(Vec::from_iter(misread), [""; 0]);
}

#[test]
fn a_wait_is_read_wherever_it_is_stated() {
    let wait = |error: serde_json::Value| {
        let wait = retry_after(&HeaderMap::new(), json!({"error": error}).to_string().as_bytes());
        wait.map(|wait| (wait.as_secs_f64() / 10.0).round() as u64 * 10)
    };
    let soon = jiff::Timestamp::now() + Duration::from_secs(600);
    let at = |hours| jiff::tz::Offset::constant(hours).to_datetime(soon).strftime("%Y-%m-%d %H:%M:%S").to_string();
    for (message, expected) in [
        ("max RPM: 3, please try again after 20 seconds".into(), Some(20)),
        ("Please try again in 9m38.016s. Need more tokens?".into(), Some(580)),
        ("Please retry after 1 minute 30 seconds and see".into(), Some(90)),
        ("请求过于频繁，请 30 秒后重试".into(), Some(30)),
        ("请等待2分钟".into(), Some(120)),
        (format!("Your limit will reset at {}", at(8)), Some(600)),
        (format!("您的限额将在 {} 重置。", at(0)), Some(600)),
        (format!("It will reset at {} +0800 CST. We", at(8)), Some(600)),
        (format!("You will regain access on {} UTC.", at(0).replace(' ', " at ")), Some(600)),
        (format!("resets at {}Z (2056)", at(0).replace(' ', "T")), Some(600)),
        ("Please try again later. Version 2024-08-01-preview".into(), None),
        ("It will reset at 2020-01-01 00:00:00".to_owned(), None),
    ] {
        assert_eq!(wait(json!({"message": message})), expected, "{message}");
    }
    assert_eq!(wait(json!({"details": [{}, {"retryDelay": "40s"}]})), Some(40));
    assert_eq!(wait(json!({"resets_at": soon.as_second()})), Some(600));
    assert_eq!(
        wait(json!({"metadata": {"headers": {"X-RateLimit-Reset": soon.as_millisecond().to_string()}}})),
        Some(600)
    );
}

#[test]
fn a_daily_quota_is_spent_whatever_wait_comes_with_it() {
    let fault = |quota: &str| {
        let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "20s"}]);
        let body = json!([{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}]).to_string();
        classify(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), body.as_bytes(), &[])
    };
    assert_eq!(fault("GenerateRequestsPerDayPerProjectPerModel"), Fault::NoCredit);
    assert_eq!(fault("GenerateRequestsPerMinutePerProjectPerModel"), Fault::Throttled);
}

#[test]
fn wordings_that_no_entry_has_are_read_by_their_vocabulary() {
    for (status, message, expected) in [
        (400, "x/y is not a valid model ID", Fault::UnknownModel),
        (400, "不支持的模型", Fault::UnknownModel),
        (403, "account balance is insufficient", Fault::NoCredit),
        (429, "month allocated quota exceeded", Fault::NoCredit),
        (403, "Your request was blocked.", Fault::Blocked),
        (502, "触发敏感词", Fault::Filtered),
        (400, "Invalid value for 'tool_choice': function get_model not found", Fault::Rejected),
    ] {
        let body = serde_json::json!({"error": {"message": message}}).to_string();
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(classify(status, &HeaderMap::new(), body.as_bytes(), &[]), expected, "{message}");
    }
}

#[test]
fn a_wait_is_read_through_filler_words() {
    for message in
        ["Try again in about 2 minutes", "retry after: 120s", "retry after 120", "120秒之后重试", "2分后重试"]
    {
        let body = serde_json::json!({"error": {"message": message}}).to_string();
        assert_eq!(retry_after(&HeaderMap::new(), body.as_bytes()), Some(Duration::from_secs(120)), "{message}");
    }
}

#[test]
fn trouble_that_passes_is_not_taken_for_an_overflow() {
    let speaks = |message: &str, is_server_error| {
        overflow::speaks_of_length(serde_json::json!({"error": message}).to_string().as_bytes(), is_server_error, b"{}")
    };
    assert!(!speaks("failed to get token from pool", true) && !speaks("request took too long", true));
    assert!(!speaks("Too many tokens, please wait before trying again.", false));
    assert!(speaks("输入超过模型限制", true));
}
