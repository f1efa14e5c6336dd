//! Seeded mutation of what a worker sends and of what the include scanner reads.
//!
//! `PROPTEST_CASES` sets how many inputs each test tries.

use std::sync::{Arc, LazyLock};

use gpuhost_harness::{built, open_plugin};
use gpuhost_plugin_api::backend::{Backend, Built, Reply};
use gpuhost_plugin_api::{DeviceInfo, Error, ErrorKind, Job, Manifest, Source};
use gpuhost_worker::channel::{Channel, Inbox};
use gpuhost_worker::protocol::{Answer, Cause, Report, decode, encode};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    encode(message, &mut frame).unwrap();
    frame
}

/// One of the frames, with a few runs of bytes replaced, often by the largest number there is.
fn mutated(frames: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let huge = Just([&[0xff; 9][..], &[1]].concat());
    let bytes = prop_oneof![3 => prop::collection::vec(any::<u8>(), 0..3), 1 => huge];
    let edits = prop::collection::vec((any::<Index>(), 0..3usize, bytes), 1..4);
    (select(frames), edits).prop_map(|(mut frame, edits)| {
        for (at, len, bytes) in edits {
            let at = at.index(frame.len() + 1);
            frame.splice(at..(at + len).min(frame.len()), bytes);
        }
        frame
    })
}

fn reports() -> Vec<Vec<u8>> {
    let reports = [
        Report::Manifest(
            Manifest::new("a", "1.0.0").depends_on("b", "1.0.0").job(Job::new("c", "d")),
        ),
        Report::Stage("loading".into()),
        Report::Listed(vec![DeviceInfo::default(); 2]),
        Report::Finished(Some(Error::invalid("no").with_advice("Yes."))),
    ];
    reports.iter().map(frame).collect()
}

fn answers() -> Vec<Vec<u8>> {
    let built = Built { binary: vec![7; 9], log: "log".into(), kernels: Vec::new() };
    let answers = [
        Answer::Reply(9, Ok(Reply::Built(built))),
        Answer::NotRun(1, Cause::Failed(Error::invalid("no"))),
        Answer::NotRun(3, Cause::Cancelled),
    ];
    answers.iter().map(|answer| frame(answer).repeat(2)).collect()
}

fn assert_stable<T: Serialize + DeserializeOwned>(message: &T) {
    let once = frame(message);
    assert_eq!(frame(&decode::<T>(&once[4..]).unwrap()), once);
}

static OPENCL: LazyLock<Arc<dyn Backend>> =
    LazyLock::new(|| open_plugin(&built("libopencl_support.so")).find().unwrap().unwrap());

fn source_text() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "#include \"a\"\n",
        "#include <b>\n",
        "#include ",
        "#ifndef A\n#define A\n",
        "#if !defined(B)\n#define B\n",
        "#if 0\n",
        "#else\n",
        "#elif ",
        "#endif\n",
        "#undef A\n",
        "#pragma once\n",
        "#",
        "\"",
        "'",
        "<",
        ">",
        "/*",
        "*/",
        "//",
        "\\",
        "\\\n",
        "\n",
        "\r",
        " ",
        "a",
        "A",
        "é",
        "\u{feff}",
        "(",
        ")",
        "??/",
    ];
    prop::collection::vec(select(PIECES), 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn a_mutated_report_is_refused_or_survives_another_round(bytes in mutated(reports())) {
        if let Ok(report) = decode::<Report>(bytes.get(4..).unwrap_or_default()) {
            assert_stable(&report);
        }
    }

    #[test]
    fn mutated_answers_are_refused_or_lie_within_what_was_written(bytes in mutated(answers())) {
        let ((channel, _), mut inbox, mut last) = (Channel::create().unwrap(), Inbox::default(), 0);
        channel.answers.write(&mut 0, &bytes);
        while let Ok(Some((answer, end))) = inbox.next::<Answer>(&channel.answers, || ()) {
            prop_assert!(last < end && end <= bytes.len() as u64);
            assert_stable(&answer);
            last = end;
        }
    }

    #[test]
    fn any_source_is_prepared_or_refused_as_invalid([main, a, b] in [source_text(), source_text(), source_text()]) {
        if let Err(error) = OPENCL.prepare(&Source::from(main).header("a", &a).header("b", &b)) {
            prop_assert_eq!(error.kind(), ErrorKind::Invalid, "{}", error);
        }
    }
}
