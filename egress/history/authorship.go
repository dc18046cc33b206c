package history

import (
	"slices"
	"strings"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

// An agent can store self-authored mail where it later fetches it. These tables prevent such mail from adding participants.
// They are shared by all agents, which may share a mailbox, and an entry can only cause a hold.
var (
	// headerAddressTable contains the addresses that an agent wrote in a header but not in the envelope. Unlike a
	// Message-ID, they are preserved when a provider rewrites the mail.
	headerAddressTable = ledger.NewTable[struct{}]("claim")
	// appendedMailTable maps the Message-ID of mail that an agent appended or copied to the mailbox of its original, if any.
	appendedMailTable = ledger.NewTable[[]byte]("placed")
)

const roleAuthor, roleOther = "author", "other"

func deriveHeaderAddressKey(r *ledger.Reader, role string, a mime.Address) []byte {
	return deriveTableKey(r, "claim", role, a.Key())
}

func deriveTableKey(r *ledger.Reader, kind string, parts ...string) []byte {
	indexKey := r.ComputeIndexKey(kind, parts...)
	return indexKey[:]
}

// RecordHeaderAddresses stores the authors of an agent's mail, and its header addresses that are not recipients.
func RecordHeaderAddresses(tx *ledger.Tx, mail mime.Mail) {
	m := mail.Message
	authors, others := slices.Clone(m.From), slices.Concat(m.ReplyTo, m.To, m.Cc)
	for _, field := range m.Header {
		// A server may repair a field that could not be parsed here.
		switch name := field.Name; {
		case strings.EqualFold(name, "Reply-To"):
			others = append(others, extractAddressTokens(field.Value)...)
		case len(m.Unreadable) == 0:
		case strings.EqualFold(name, "From"):
			authors = append(authors, extractAddressTokens(field.Value)...)
		case strings.EqualFold(name, "To"), strings.EqualFold(name, "Cc"):
			others = append(others, extractAddressTokens(field.Value)...)
		}
	}
	for _, a := range authors {
		headerAddressTable.PutKey(tx, deriveHeaderAddressKey(&tx.Reader, roleAuthor, a))
	}
	isRecipient := make(map[mime.Address]bool, len(mail.Envelope.To))
	for _, a := range mail.Envelope.To {
		isRecipient[a] = true
	}
	for _, a := range others {
		if !isRecipient[a] {
			headerAddressTable.PutKey(tx, deriveHeaderAddressKey(&tx.Reader, roleOther, a))
		}
	}
}

func extractAddressTokens(value string) (found []mime.Address) {
	for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune(" \t<>()\",;:", r) }) {
		if strings.Contains(word, "@") {
			found = append(found, mime.Address(word))
		}
	}
	return found
}

// IsAuthor reports whether an agent has written mail as this address.
func IsAuthor(r *ledger.Reader, a mime.Address) bool {
	_, found := headerAddressTable.Get(r, deriveHeaderAddressKey(r, roleAuthor, a))
	return found
}

// IsHeaderOnlyAddress reports whether an agent has used address a in a header but not as a recipient.
func IsHeaderOnlyAddress(r *ledger.Reader, a mime.Address) bool {
	_, found := headerAddressTable.Get(r, deriveHeaderAddressKey(r, roleOther, a))
	return found || IsAuthor(r, a)
}

// RecordAppend records that an agent added a mail to a mailbox. sourceMailbox contains the original of a copy, or is "".
func RecordAppend(tx *ledger.Tx, messageID, sourceMailbox string) {
	key := deriveTableKey(&tx.Reader, "placed", messageID)
	if sourceMailbox == "" {
		appendedMailTable.PutKey(tx, key)
	} else if _, found := appendedMailTable.Get(&tx.Reader, key); !found {
		appendedMailTable.Put(tx, key, deriveTableKey(&tx.Reader, "folder", sourceMailbox))
	}
}

// WasAppendedByAgent reports whether an agent may have added the mail to mailbox.
func WasAppendedByAgent(r *ledger.Reader, messageID, mailbox string) bool {
	sourceMailbox, found := appendedMailTable.Get(r, deriveTableKey(r, "placed", messageID))
	return found && !slices.Equal(sourceMailbox, deriveTableKey(r, "folder", mailbox))
}
