//! Makes a tower layer and service of one async function.
//!
//! A layer is a struct that holds the [`Next`] service, with an `async fn call(&self, request) -> Outcome`.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};

use crate::call::{Call, Failure, Outcome, Reply};

pub type OutcomeFuture = BoxFuture<'static, Outcome>;

/// An `async fn(&State, Request) -> Outcome`. The trait only names its future, so that a `Send` bound can be put on it.
pub trait AsyncMethod<'a, State: 'a, Request>: Fn(&'a State, Request) -> Self::Future + Send + Sync {
    type Future: Future<Output = Outcome> + Send;
}

impl<'a, State: 'a, Request, F, Fut> AsyncMethod<'a, State, Request> for F
where
    F: Fn(&'a State, Request) -> Fut + Send + Sync,
    Fut: Future<Output = Outcome> + Send,
{
    type Future = Fut;
}

/// A layer whose service is `method`, on the state that `build` makes around the next service.
pub fn layer<Build, State, Inner, Method>(build: Build, method: Method) -> AsyncLayer<Build, Inner, Method>
where
    Build: Fn(Next<Inner>) -> State,
{
    AsyncLayer { build, method, inner: PhantomData }
}

pub struct AsyncLayer<Build, Inner, Method> {
    build: Build,
    method: Method,
    inner: PhantomData<fn(Inner)>,
}

impl<S, Build, State, Inner, Method> Layer<S> for AsyncLayer<Build, Inner, Method>
where
    S: Service<Inner, Response = Reply, Error = Failure, Future = OutcomeFuture> + Clone + Send + Sync + 'static,
    Build: Fn(Next<Inner>) -> State,
    Inner: Send + 'static,
    Method: Clone,
{
    type Service = AsyncService<State, Method>;

    fn layer(&self, inner: S) -> Self::Service {
        service((self.build)(Next::new(inner)), self.method.clone())
    }
}

/// Applies `layer` only to the calls that pass a test. The others pay for nothing but the test.
pub fn only_if<Test: Fn(&Call) -> bool, L>(applies: Test, layer: L) -> OnlyIf<Test, L> {
    OnlyIf { applies, layer }
}

pub struct OnlyIf<Test, L> {
    applies: Test,
    layer: L,
}

impl<S, Test, L> Layer<S> for OnlyIf<Test, L>
where
    Test: Fn(&Call) -> bool + Clone + Send + Sync + 'static,
    S: Service<Call, Response = Reply, Error = Failure, Future = OutcomeFuture> + Clone + Send + Sync + 'static,
    L: Layer<
            S,
            Service: Service<Call, Response = Reply, Error = Failure, Future = OutcomeFuture>
                         + Clone
                         + Send
                         + Sync
                         + 'static,
        >,
{
    type Service = Next;

    fn layer(&self, inner: S) -> Next {
        let applies = self.applies.clone();
        let (with, without) = (Next::new(self.layer.layer(inner.clone())), Next::new(inner));
        Next(Arc::new(move |call| if applies(&call) { with.run(call) } else { without.run(call) }))
    }
}

pub fn service<State, Method>(state: State, method: Method) -> AsyncService<State, Method> {
    AsyncService(Arc::new((state, method)))
}

/// Always ready: a call that has to wait does so in its own future, where its deadline and priority are known.
pub struct AsyncService<State, Method>(Arc<(State, Method)>);

impl<State, Method> Clone for AsyncService<State, Method> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<State, Request, Method> Service<Request> for AsyncService<State, Method>
where
    State: Send + Sync + 'static,
    Request: Send + 'static,
    Method: for<'a> AsyncMethod<'a, State, Request> + 'static,
{
    type Response = Reply;
    type Error = Failure;
    type Future = OutcomeFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> OutcomeFuture {
        let this = self.0.clone();
        // Allocating first lets the future be built in place, rather than copied.
        let future = Box::write(Box::new_uninit(), async move { (this.1)(&this.0, request).await });
        Box::into_pin(future) as _
    }
}

/// The rest of the stack, with its type hidden. It can also be called through a shared reference.
pub struct Next<Request = Call>(Arc<dyn Fn(Request) -> OutcomeFuture + Send + Sync>);

impl<Request> Clone for Next<Request> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Request> Service<Request> for Next<Request> {
    type Response = Reply;
    type Error = Failure;
    type Future = OutcomeFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> OutcomeFuture {
        (self.0)(request)
    }
}

impl<Request: Send + 'static> Next<Request> {
    pub fn new<S>(service: S) -> Self
    where
        S: Service<Request, Response = Reply, Error = Failure, Future = OutcomeFuture> + Clone + Send + Sync + 'static,
    {
        // Wrapping it again would add a hop to every call.
        if let Some(next) = (&service as &dyn Any).downcast_ref::<Self>() {
            return next.clone();
        }
        Self(Arc::new(move |request| {
            let mut service = service.clone();
            match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => service.call(request),
                Poll::Ready(Err(failure)) => Box::pin(std::future::ready(Err(failure))),
                Poll::Pending => Box::pin(service.oneshot(request)),
            }
        }))
    }

    pub fn run(&self, request: Request) -> OutcomeFuture {
        (self.0)(request)
    }
}

#[cfg(test)]
mod tests {
    use tower::ServiceBuilder;

    use super::*;
    use crate::layers::testing::{answer, call};

    struct Mark(&'static str, Next);

    impl Mark {
        async fn call(&self, call: Call) -> Outcome {
            let mut reply = self.1.run(call).await?;
            reply.headers.append("marks", self.0.parse().unwrap());
            Ok(reply)
        }
    }

    #[tokio::test]
    async fn layers_wrap_any_tower_service_in_the_builders_order() {
        let stack = ServiceBuilder::new()
            .layer(layer(|next| Mark("outer", next), Mark::call))
            .layer(layer(|next| Mark("inner", next), Mark::call))
            .service_fn(|_: Call| -> OutcomeFuture { Box::pin(async { answer() }) });
        let reply = stack.oneshot(call("{}", None)).await.ok().unwrap();
        assert_eq!(Vec::from_iter(reply.headers.get_all("marks")), ["inner", "outer"]);
    }
}
