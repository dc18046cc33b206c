package imap

import (
	"testing"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

func TestMain(m *testing.M) { testenv.RunTests(m) }
