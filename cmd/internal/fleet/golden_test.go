package fleet

import (
	"reflect"
	"strings"
	"testing"

	"github.com/outseal/outseal/egress/admin"
	"github.com/outseal/outseal/ledger/golden"
)

func TestMessagesMatchGolden(t *testing.T) {
	golden.CheckJSON(t, "testdata/protocol.txtar", map[string]reflect.Type{
		"join/request":               reflect.TypeFor[JoinRequest](),
		"join/response":              reflect.TypeFor[JoinResponse](),
		"records/request":            reflect.TypeFor[Batch](),
		"records/response":           reflect.TypeFor[BatchResponse](),
		"requests/request":           reflect.TypeFor[PollRequest](),
		"requests/response":          reflect.TypeFor[[]Request](),
		"answers/request":            reflect.TypeFor[Response](),
		"signed-order":               reflect.TypeFor[SignedCommand](),
		"operation/" + ApplyPolicyOp: reflect.TypeFor[PolicyVersion](),
	})
}

func TestProtocolConstantsMatchGolden(t *testing.T) {
	lines := []string{"path " + PathPrefix, "header " + SecretHeader, "heading " + strings.TrimSuffix(commandHeaderLine, "\n")}
	for kind := range admin.FailureKinds {
		lines = append(lines, "failure "+kind)
	}
	golden.CheckLines(t, "testdata/constants.txt", lines)
}
