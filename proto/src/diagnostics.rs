//! Converts diagnostic requests (logs, warnings and existing objects) and their refusals, for the
//! hub and the agent.

use roadstead_model::api::{adoption, diagnostics as model, work::ResourceIdentifier};

use crate::{
    Error,
    agent::{
        ExistingQuestion, Inquiry, LogQuestion, ObjectId, ObjectReference, Refusal,
        WarningsQuestion, inquiry::Question,
    },
};

impl Inquiry {
    pub fn new(id: u64, request: model::DiagnosticRequest) -> Self {
        let question = match request.question {
            model::DiagnosticQuery::Log(options) => Question::Log(LogQuestion {
                pod: options.pod,
                container: options.container,
                follow: options.follow,
                previous: options.previous,
                tail_lines: options.tail_lines,
            }),
            model::DiagnosticQuery::Warnings(objects) => {
                let objects = objects.into_iter().map(|id| ObjectId {
                    group: id.group,
                    resource: id.resource,
                    namespace: id.namespace,
                    name: id.name,
                });
                Question::Warnings(WarningsQuestion {
                    objects: objects.collect(),
                })
            }
            model::DiagnosticQuery::Existing(lookup) => {
                let objects = lookup.objects.into_iter().map(|it| ObjectReference {
                    group: it.group,
                    version: it.version,
                    kind: it.kind,
                    namespace: it.namespace,
                    name: it.name,
                });
                Question::Existing(ExistingQuestion {
                    objects: objects.collect(),
                    executor: lookup.executor,
                })
            }
        };
        Self {
            id,
            work: request.work,
            uid: request.uid,
            question: Some(question),
        }
    }
}

impl TryFrom<Inquiry> for model::DiagnosticRequest {
    type Error = Error;

    fn try_from(request: Inquiry) -> Result<Self, Error> {
        let question = match request.question.ok_or(Error::Missing("the question"))? {
            Question::Log(options) => model::DiagnosticQuery::Log(model::LogOptions {
                pod: options.pod,
                container: options.container,
                follow: options.follow,
                previous: options.previous,
                tail_lines: options.tail_lines,
            }),
            Question::Warnings(WarningsQuestion { objects }) => {
                let objects = objects.into_iter().map(|id| ResourceIdentifier {
                    group: id.group,
                    resource: id.resource,
                    namespace: id.namespace,
                    name: id.name,
                });
                model::DiagnosticQuery::Warnings(objects.collect())
            }
            Question::Existing(ExistingQuestion { objects, executor }) => {
                let objects = objects.into_iter().map(|it| adoption::ObjectReference {
                    group: it.group,
                    version: it.version,
                    kind: it.kind,
                    namespace: it.namespace,
                    name: it.name,
                });
                model::DiagnosticQuery::Existing(adoption::Lookup {
                    objects: objects.collect(),
                    executor,
                })
            }
        };
        Ok(Self {
            work: request.work,
            uid: request.uid,
            question,
        })
    }
}

impl From<model::DiagnosticError> for Refusal {
    fn from(model::DiagnosticError { code, message }: model::DiagnosticError) -> Self {
        let code = code.into();
        Self { code, message }
    }
}

impl From<Refusal> for model::DiagnosticError {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let code = code.try_into().unwrap_or_default();
        Self { code, message }
    }
}
