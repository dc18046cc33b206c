package mime

import "fmt"

// Read rejects a message that exceeds these limits with a LimitError.
const (
	// MaxDepth counts the multiparts and attached messages around a part.
	MaxDepth = 50
	// MaxParts counts the parts of all multiparts and attached messages.
	MaxParts = 2000
)

// Content beyond these limits is skipped and reported as a ParseProblem.
const (
	maxHeaderFields       = 50_000    // in all of a message's headers
	maxHeaderBytes        = 4 << 20   // in all of a message's headers
	maxEncodedWords       = 20_000    // encoded words in all of a message's headers
	maxListEntries        = 10_000    // addresses or message ids in one field
	maxParams             = 200       // in one Content-Type or Content-Disposition
	maxUnpackedBytes      = 64 << 20  // bytes unpacked from all of a message's attachments
	maxArchiveDepth       = 4         // nesting depth of archives and documents
	maxArchiveFiles       = 5000      // in all of a message's archives and documents
	maxPDFPages           = 2000      // in one PDF
	maxPDFProcessedBytes  = 256 << 20 // bytes parsed, repeats included, in all of a message's PDFs
	maxPDFObjects         = 500_000   // in one PDF
	maxProblems           = 100       // problems listed, counted separately for attachments and other content
	maxQuotedBlocks       = 200       // later text counts as unquoted
	maxLocationNameLength = 120       // characters of a file name in a Location
)

// LimitError reports a message that exceeds MaxDepth or MaxParts.
type LimitError struct {
	Limit int
	// Unit names the counted quantity.
	Unit string
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("message has more than %d %s", e.Limit, e.Unit)
}
