//! Lets a stateless client answer a session-based server's elicitation or sampling request.
//!
//! Such a server sends its request mid-call, but a stateless client can only be asked in a result. So the call runs in
//! its own task, the client gets `input_required`, and its next request resumes the waiting call.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, CallToolResponse, InputRequiredResult};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::route::Route;
use crate::mcp::client::{Client, Question};
use crate::mcp::hub::Hub;
use crate::mcp::tool_call;

const STATE_PREFIX: &str = "outrigger-question-";
const INPUT_NAME: &str = "question";

type ToolResponse = Result<CallToolResponse, ErrorData>;

struct Running {
    task: JoinHandle<ToolResponse>,
    questions: mpsc::Receiver<Question>,
    _cancel_on_drop: DropGuard,
}

/// A caller's scope, and the `requestState` that it was given.
type Ticket = ([u8; 32], String);

/// Calls that wait for an answer. Each holds one of its server's slots until its timeout, which bounds their number.
#[derive(Default)]
pub struct SuspendedCalls(Mutex<HashMap<Ticket, (Running, oneshot::Sender<Value>)>>);

pub async fn call(hub: &Arc<Hub>, route: Route, request: CallToolRequestParams, client: Client) -> ToolResponse {
    let (scope, hung_up) = (client.caller.scope, client.context.ct.clone());
    let mut running = match request.request_state.clone().filter(|state| state.starts_with(STATE_PREFIX)) {
        Some(state) => hub.parked.resume(&(scope, state), request)?,
        None => start(hub.clone(), route, request, client),
    };
    let failed = || ErrorData::internal_error("The gateway could not finish the call.", None);
    tokio::select! {
        answer = &mut running.task => answer.map_err(|_| failed())?,
        () = hung_up.cancelled() => Err(failed()),
        Some((question, reply)) = running.questions.recv() => {
            let asked = serde_json::from_value(json!({INPUT_NAME: question})).map_err(|_| failed())?;
            let state = format!("{STATE_PREFIX}{:032x}", fastrand::u128(..));
            let mut parked = hub.parked.0.lock();
            parked.retain(|_, (running, _)| !running.task.is_finished());
            parked.insert((scope, state.clone()), (running, reply));
            Ok(CallToolResponse::InputRequired(InputRequiredResult::new(Some(asked), Some(state))))
        }
    }
}

fn start(hub: Arc<Hub>, route: Route, request: CallToolRequestParams, mut client: Client) -> Running {
    let (asker, questions) = mpsc::channel(1);
    client.questions = Some(asker);
    // The request's own cancellation token fires as soon as `input_required` is returned, so use a new one.
    client.context.ct = Default::default();
    let cancel_on_drop = client.context.ct.clone().drop_guard();
    let task = tokio::spawn(async move { Box::pin(tool_call::run(&hub, &route, request, &client)).await });
    Running { task, questions, _cancel_on_drop: cancel_on_drop }
}

impl SuspendedCalls {
    fn resume(&self, ticket: &Ticket, request: CallToolRequestParams) -> Result<Running, ErrorData> {
        let expired = || ErrorData::invalid_params("The call that asked this has ended; call the tool again.", None);
        let (running, reply) = self.0.lock().remove(ticket).ok_or_else(expired)?;
        if let Some(answer) = request.input_responses.and_then(|mut answers| answers.remove(INPUT_NAME)) {
            let _ = reply.send(answer);
        }
        Ok(running)
    }
}
