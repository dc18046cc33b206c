package history

import (
	"iter"
	"strings"
	"unicode"

	"github.com/outseal/outseal/ledger"
	"github.com/outseal/outseal/mime"
)

// DeriveMentionKey returns the index key of the model calls and agent reports that contain a.
func DeriveMentionKey(r *ledger.Reader, a mime.Address) ledger.IndexKey {
	return r.ComputeIndexKey("mention", a.Key())
}

// ExtractAddresses yields the mail addresses in text.
func ExtractAddresses(text string) iter.Seq[mime.Address] {
	const maxLocalBytes, maxDomainBytes = 64, 255
	return func(yield func(mime.Address) bool) {
		for rest := text; ; {
			before, after, found := strings.Cut(rest, "@")
			if !found {
				return
			}
			local, domain := before[max(0, len(before)-maxLocalBytes):], after[:min(len(after), maxDomainBytes)]
			local = local[len(strings.TrimRightFunc(local, isAddressRune)):]
			domain = domain[:len(domain)-len(strings.TrimLeftFunc(domain, isAddressRune))]
			a, err := mime.ParseAddress(strings.TrimLeft(local, ".'") + "@" + strings.TrimRight(domain, ".'-_"))
			rest = after
			if err == nil && !yield(a) {
				return
			}
		}
	}
}

func isAddressRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(".-_+'", r)
}
