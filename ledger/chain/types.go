package chain

import (
	"fmt"
	"slices"
	"strings"
)

// Type is the event type of a record. The set of types is closed.
type Type string

// Message lifecycle events. An approval request has the same final events as a held message.
const (
	MessageQueued      Type = "MESSAGE_QUEUED"
	MessageHeld        Type = "MESSAGE_HELD"
	MessageRefused     Type = "MESSAGE_REFUSED"
	MessageDuplicate   Type = "MESSAGE_DUPLICATE"
	MessageVote        Type = "MESSAGE_VOTE"
	MessageApproved    Type = "MESSAGE_APPROVED"
	MessageDenied      Type = "MESSAGE_DENIED"
	MessageExpired     Type = "MESSAGE_EXPIRED"
	MessageWithdrawn   Type = "MESSAGE_WITHDRAWN"
	MessageSending     Type = "MESSAGE_SENDING"
	MessageSent        Type = "MESSAGE_SENT"
	MessageDeferred    Type = "MESSAGE_DEFERRED"
	MessageFailed      Type = "MESSAGE_FAILED"
	MessageStalled     Type = "MESSAGE_STALLED"
	MessageUnknown     Type = "MESSAGE_UNKNOWN"
	MessageRequeued    Type = "MESSAGE_REQUEUED"
	MessageClosed      Type = "MESSAGE_CLOSED"
	VerificationFailed Type = "EGRESS_VERIFICATION_FAILED"
	ApprovalRequested  Type = "APPROVAL_REQUESTED"
	ApprovalCarriedOut Type = "APPROVAL_CARRIED_OUT"
)

// Rejected input, HTTP request and connection events.
const (
	InputRejected    Type = "INPUT_REJECTED"
	RequestSending   Type = "REQUEST_SENDING"
	RequestAnswered  Type = "REQUEST_ANSWERED"
	RequestFailed    Type = "REQUEST_FAILED"
	RequestRefused   Type = "REQUEST_REFUSED"
	ConnectionOpened Type = "CONNECTION_OPENED"
	ConnectionClosed Type = "CONNECTION_CLOSED"
)

// Agent activity: inbound mail, model calls, runs and reports.
const (
	MailReceived   Type = "MAIL_RECEIVED"
	BounceSent     Type = "BOUNCE_SENT"
	BounceFailed   Type = "BOUNCE_FAILED"
	ModelCalled    Type = "MODEL_CALLED"
	SecretInPrompt Type = "SECRET_IN_PROMPT"
	RunStarted     Type = "RUN_STARTED"
	RunEnded       Type = "RUN_ENDED"
	RunLost        Type = "RUN_LOST"
	AgentReported  Type = "AGENT_REPORTED"
)

// Changes to policy, trust and authentication.
const (
	AuthorizationOpened  Type = "AUTHORIZATION_OPENED"
	AuthorizationExpired Type = "AUTHORIZATION_EXPIRED"
	PolicyApplied        Type = "POLICY_APPLIED"
	PolicyRejected       Type = "POLICY_REJECTED"
	RecipientTrusted     Type = "RECIPIENT_TRUSTED"
	TrustRevoked         Type = "TRUST_REVOKED"
	SendingPaused        Type = "SENDING_PAUSED"
	SendingResumed       Type = "SENDING_RESUMED"
	LoginLinkIssued      Type = "LOGIN_LINK_ISSUED"
	PasskeyEnrolled      Type = "PASSKEY_ENROLLED"
	PasskeyRemoved       Type = "PASSKEY_REMOVED"
	UserSignedIn         Type = "USER_SIGNED_IN"
	UserSignedOut        Type = "USER_SIGNED_OUT"
)

// Server and ledger events.
const (
	ServerStarted            Type = "SERVER_STARTED"
	ServerStopped            Type = "SERVER_STOPPED"
	UpstreamDown             Type = "UPSTREAM_DOWN"
	UpstreamUp               Type = "UPSTREAM_UP"
	DiskFull                 Type = "DISK_FULL"
	DiskFreed                Type = "DISK_FREED"
	AnchorDown               Type = "ANCHOR_DOWN"
	AnchorUp                 Type = "ANCHOR_UP"
	NoticeDown               Type = "NOTICE_DOWN"
	NoticeUp                 Type = "NOTICE_UP"
	NoticeSent               Type = "NOTICE_SENT"
	LedgerVerified           Type = "LEDGER_VERIFIED"
	LedgerVerificationFailed Type = "LEDGER_VERIFICATION_FAILED"
	LedgerBackedUp           Type = "LEDGER_BACKED_UP"
	LedgerRestored           Type = "LEDGER_RESTORED"
	KeyRotated               Type = "KEY_ROTATED"
	ErasureStarted           Type = "ERASURE_STARTED"
	ContentErased            Type = "CONTENT_ERASED"
	LegalHoldPlaced          Type = "LEGAL_HOLD_PLACED"
	LegalHoldLifted          Type = "LEGAL_HOLD_LIFTED"
	LedgerRecovered          Type = "LEDGER_RECOVERED"
	ClockStepped             Type = "CLOCK_STEPPED"
	InternalError            Type = "INTERNAL_ERROR"
)

// Fleet hub connection and command events.
const (
	HubDown            Type = "HUB_DOWN"
	HubUp              Type = "HUB_UP"
	HubCommandApplied  Type = "HUB_COMMAND_APPLIED"
	HubCommandRejected Type = "HUB_COMMAND_REJECTED"
)

// Types lists every type.
var Types = []Type{
	MessageQueued, MessageHeld, MessageRefused, MessageDuplicate, MessageVote, MessageApproved, MessageDenied,
	MessageExpired, MessageWithdrawn, MessageSending, MessageSent, MessageDeferred, MessageFailed, MessageStalled,
	MessageUnknown, MessageRequeued, MessageClosed, VerificationFailed, ApprovalRequested, ApprovalCarriedOut,
	InputRejected, RequestSending, RequestAnswered, RequestFailed, RequestRefused, ConnectionOpened,
	ConnectionClosed,
	MailReceived, BounceSent, BounceFailed, ModelCalled, SecretInPrompt, RunStarted, RunEnded, RunLost, AgentReported,
	AuthorizationOpened, AuthorizationExpired, PolicyApplied, PolicyRejected, RecipientTrusted, TrustRevoked,
	SendingPaused, SendingResumed, LoginLinkIssued, PasskeyEnrolled, PasskeyRemoved, UserSignedIn, UserSignedOut,
	ServerStarted, ServerStopped, UpstreamDown, UpstreamUp, DiskFull, DiskFreed, AnchorDown, AnchorUp, NoticeDown, NoticeUp,
	NoticeSent, LedgerVerified, LedgerVerificationFailed, LedgerBackedUp, LedgerRestored, KeyRotated,
	ErasureStarted, ContentErased, LegalHoldPlaced, LegalHoldLifted, LedgerRecovered, ClockStepped, InternalError,
	HubDown, HubUp, HubCommandApplied, HubCommandRejected,
}

// ParseType parses a type name case-insensitively, with dots or dashes as separators and an optional "MESSAGE_" prefix.
func ParseType(name string) (Type, error) {
	t := Type(strings.NewReplacer(".", "_", "-", "_").Replace(strings.ToUpper(strings.TrimSpace(name))))
	for _, candidate := range []Type{t, "MESSAGE_" + t} {
		if slices.Contains(Types, candidate) {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("no record type %q; the types are %v", name, Types)
}
