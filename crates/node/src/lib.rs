//! The addon behind the `mcp-receipt` npm package. Whatever touches a file runs on a thread of its
//! own: in libuv's small pool, calls that wait for a listing could starve the answers.

#![allow(
    unsafe_code,
    missing_docs,
    reason = "`napi` generates the foreign interface"
)]

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use mcp_receipt_interop as interop;
use napi::{
    Status,
    bindgen_prelude::{Buffer, Env, Error, Object, Result, ToNapiValue},
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;

fn promise<'env, T: Send + 'static, Js: ToNapiValue + 'static>(
    env: &'env Env,
    work: impl FnOnce() -> std::result::Result<T, mcp_receipt_host::Error> + Send + 'static,
    convert: fn(T) -> Js,
) -> Result<Object<'env>> {
    let (deferred, promise) =
        env.create_deferred::<Js, Box<dyn FnOnce(Env) -> Result<Js> + Send>>()?;
    thread::Builder::new().spawn(move || match work() {
        Ok(value) => deferred.resolve(Box::new(move |_| Ok(convert(value)))),
        Err(error) => deferred.reject(Error::from_reason(error.to_string())),
    })?;
    Ok(promise)
}

/// The log is locked while a signer is waited for.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);

/// It doesn't keep the process alive.
type Listener = ThreadsafeFunction<Question, (), Question, Status, false, true>;

/// What an [`interop::Callback`] is asked.
#[napi]
pub struct Question {
    verb: String,
    data: Vec<u8>,
    answers: mpsc::Sender<std::result::Result<Vec<u8>, String>>,
}

#[napi]
impl Question {
    #[napi]
    pub fn verb(&self) -> &str {
        &self.verb
    }

    #[napi]
    pub fn data(&self) -> Buffer {
        self.data.clone().into()
    }

    #[napi]
    pub fn answer(&self, answer: Buffer) {
        let _too_late = self.answers.send(Ok(answer.to_vec()));
    }

    #[napi]
    pub fn fail(&self, why: String) {
        let _too_late = self.answers.send(Err(why));
    }
}

fn on_any_thread(listener: Listener) -> interop::Callback {
    Arc::new(move |verb, data| {
        let (answers, answered) = mpsc::channel();
        let question = Question {
            verb: verb.to_owned(),
            data: data.to_vec(),
            answers,
        };
        listener.call(question, ThreadsafeFunctionCallMode::NonBlocking);
        let answer = answered.recv_timeout(ANSWER_LIMIT);
        answer.unwrap_or_else(|_| Err("no answer came within 15 s".to_owned()))
    })
}

#[napi(object)]
pub struct Receipt {
    pub origin: String,
    pub seq: i64,
}

#[napi(object)]
pub struct Message {
    pub bytes: Buffer,
    pub principal: Option<String>,
    pub trace: Option<String>,
}

#[napi(object)]
pub struct Verdict {
    pub forward: String,
    pub replacement: Option<Buffer>,
    pub reply: Option<Buffer>,
    pub complaint: Option<String>,
    pub receipts: Vec<Receipt>,
    pub refused: Option<String>,
}

/// A request of the session's own to send, or the verdict on the next message.
#[napi(object)]
pub struct Event {
    pub request: Option<Buffer>,
    pub verdict: Option<Verdict>,
}

impl From<interop::Verdict> for Verdict {
    fn from(verdict: interop::Verdict) -> Self {
        let receipt = |(origin, seq): (String, u64)| Receipt {
            origin,
            seq: seq.cast_signed(),
        };
        Self {
            receipts: verdict.receipts.into_iter().map(receipt).collect(),
            refused: verdict.refused.map(str::to_owned),
            forward: verdict.forward.to_owned(),
            replacement: verdict.replacement.map(Buffer::from),
            reply: verdict.reply.map(Buffer::from),
            complaint: verdict.complaint,
        }
    }
}

#[napi]
pub struct Recorder(Arc<interop::Recorder>);

#[napi]
pub fn start(env: &Env, options: String, listener: Listener) -> Result<Object<'_>> {
    promise(
        env,
        move || interop::Recorder::start(&options, &on_any_thread(listener)),
        |started| Recorder(Arc::new(started)),
    )
}

#[napi]
impl Recorder {
    #[napi]
    pub fn obstacle(&self) -> Option<&str> {
        self.0.session.obstacle()
    }

    #[napi]
    pub fn launch<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let recorder = Arc::clone(&self.0);
        promise(env, move || recorder.launch(), |launch| launch)
    }

    #[napi]
    pub fn relay(
        &self,
        sender: String,
        messages: Vec<Message>,
        may_ask: bool,
        listener: ThreadsafeFunction<Event, (), Event, Status, false>,
    ) -> Result<()> {
        let from = interop::side(&sender).map_err(|error| Error::from_reason(error.to_string()))?;
        let labelled = |Message {
                            bytes,
                            principal,
                            trace,
                        }| interop::Labelled {
            bytes: bytes.to_vec(),
            principal,
            trace,
        };
        let messages = Vec::from_iter(messages.into_iter().map(labelled));
        let recorder = Arc::clone(&self.0);
        thread::Builder::new().spawn(move || {
            let tell = |request, verdict| {
                listener.call(
                    Event { request, verdict },
                    ThreadsafeFunctionCallMode::Blocking,
                ) == Status::Ok
            };
            let ask = |request: Vec<u8>| tell(Some(request.into()), None);
            recorder.relay(from, &messages, may_ask.then_some(ask), |verdict| {
                _ = tell(None, Some(verdict.into()))
            });
        })?;
        Ok(())
    }

    #[napi]
    pub fn give_up_asking<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let recorder = Arc::clone(&self.0);
        let give_up = move || {
            recorder.session.give_up_asking();
            Ok(())
        };
        promise(env, give_up, |()| ())
    }

    #[napi]
    pub fn take_findings(&self) -> String {
        self.0.take_findings()
    }

    #[napi]
    pub fn close<'env>(&self, env: &'env Env, reason: String) -> Result<Object<'env>> {
        let recorder = Arc::clone(&self.0);
        promise(env, move || recorder.session.close(&reason), |()| ())
    }
}

#[napi]
pub struct Entries(Arc<interop::Entries>);

#[napi]
pub fn entries(env: &Env, file: Option<String>, questions: String) -> Result<Object<'_>> {
    promise(
        env,
        move || interop::Entries::open(file.map(PathBuf::from), &questions),
        |open| Entries(Arc::new(open)),
    )
}

#[napi]
impl Entries {
    #[napi]
    pub fn next_batch<'env>(&self, env: &'env Env) -> Result<Object<'env>> {
        let entries = Arc::clone(&self.0);
        promise(env, move || entries.next_batch(), |batch| batch)
    }
}

#[napi]
pub fn verify(env: &Env, file: Option<String>, questions: String) -> Result<Object<'_>> {
    promise(
        env,
        move || interop::verify(file.map(PathBuf::from), &questions),
        |report| report,
    )
}

#[napi]
pub fn carry_out(
    env: &Env,
    place: String,
    request: String,
    listener: Listener,
) -> Result<Object<'_>> {
    promise(
        env,
        move || interop::carry_out(&place, &request, &on_any_thread(listener)),
        Buffer::from,
    )
}

#[napi]
pub fn wrapped(options: String) -> Result<String> {
    interop::wrapped(&options).map_err(|error| Error::from_reason(error.to_string()))
}
