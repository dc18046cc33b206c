package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// textGenerator generates deterministic business mail. The text has numbers, links and keywords that pass the rules'
// prefilters, but nothing that causes a hold.
type textGenerator struct{ *rand.Rand }

func newTextGenerator() textGenerator { return textGenerator{rand.New(rand.NewPCG(1, 2))} }

func splitAlternatives(list string) []string { return strings.Split(list, "|") }

var (
	sentenceTemplates = splitAlternatives("Thanks for your note about the THING, which reached us on DAY.|" +
		"NAME from TEAM has DONE the THING and found QUALITY results in most sections.|" +
		"Order NUMBER left our PLACE warehouse on DATE and is now with the carrier.|" +
		"You can find the QUALITY THING at LINK once you have signed in.|" +
		"Could you let NAME know whether DAY at TIME suits your colleagues in PLACE?|" +
		"We DONE the THING against last quarter's THING, and COUNT entries differ.|" +
		"Invoice NUMBER is listed in your account, next to the THING.|" +
		"If anything in the THING looks wrong, reply here or ring TEAM on PHONE.|" +
		"The API key page has moved, so TEAM DONE the THING to match.|" +
		"Our PLACE office is closed on DATE, but NAME is reading messages until TIME.|" +
		"As NAME mentioned, the QUALITY part is the THING, because it depends on COUNT other tasks.|" +
		"TEAM asked which of the two QUALITY layouts you prefer for the THING.|" +
		"Since the password reset on DAY, COUNT people have opened the THING without trouble.|" +
		"The workshop in PLACE covered the THING, the THING and a few questions on support hours.|" +
		"I have DONE your comments and passed the QUALITY ones to TEAM.|" +
		"There’s no rush: the next check of the THING isn’t until DATE.|" +
		"Ticket NUMBER now has the logs from TIME, where the import stopped after COUNT rows.|" +
		"For background, see LINK and the summary that NAME DONE last DAY.")
	placeholderValues = map[string][]string{
		"THING": splitAlternatives("project plan|delivery schedule|usage report|onboarding guide|design draft|meeting agenda|test results|floor plan|" +
			"release notes|training material|site survey|packing list|migration checklist|dashboard|inventory count|user research|" +
			"network diagram|translation|roadmap|calibration log|seating chart|product catalogue|audit trail|style guide"),
		"NAME":    splitAlternatives("Amara|Björn|Chen|Dmitri|Elena|Farid|Grace|Hiro|Inès|Jamal|Katya|Luis|Mei|Noor|Oskar|Priya|Quinn|Rosa|Sven|Zoë"),
		"TEAM":    splitAlternatives("engineering|logistics|the help desk|operations|field service|the design group|purchasing|quality control|research"),
		"DONE":    splitAlternatives("reviewed|updated|checked|compared|summarised|reworked|annotated|sorted|read through|simplified|measured|circulated"),
		"QUALITY": splitAlternatives("latest|detailed|shorter|revised|encouraging|mixed|useful|tricky|preliminary|familiar|clearer|unexpected"),
		"PLACE":   splitAlternatives("Lisbon|Osaka|Denver|Zürich|Nairobi|Leeds|São Paulo|Toronto|Kraków|Pune|Perth|Lyon"),
		"DAY":     splitAlternatives("Monday|Tuesday|Wednesday|Thursday|Friday"),
	}
)

func (g textGenerator) selectRandom(list []string) string { return list[g.IntN(len(list))] }

func (g textGenerator) expandPlaceholder(placeholder string) string {
	switch placeholder {
	case "NUMBER":
		return fmt.Sprintf("%c%c-%06d", 'A'+g.IntN(26), 'A'+g.IntN(26), g.IntN(1e6))
	case "COUNT":
		return fmt.Sprint(2 + g.IntN(400))
	case "DATE":
		return fmt.Sprintf("2026-%02d-%02d", 1+g.IntN(12), 1+g.IntN(28))
	case "TIME":
		return fmt.Sprintf("%d:%02d", 8+g.IntN(10), 5*g.IntN(12))
	case "PHONE":
		return fmt.Sprintf("+1 202 555 01%02d", g.IntN(100))
	case "LINK":
		return fmt.Sprintf("https://docs.corp.example/d/%08x", g.Uint32())
	}
	if list := placeholderValues[placeholder]; list != nil {
		return g.selectRandom(list)
	}
	return placeholder
}

func (g textGenerator) generateSentence() string {
	words := strings.Fields(g.selectRandom(sentenceTemplates))
	for i, word := range words {
		placeholder := strings.TrimRight(word, ".,?")
		words[i] = g.expandPlaceholder(placeholder) + word[len(placeholder):]
	}
	sentence := strings.Join(words, " ")
	return strings.ToUpper(sentence[:1]) + sentence[1:]
}

func (g textGenerator) generateSubject() string {
	return "About the " + g.expandPlaceholder("QUALITY") + " " + g.expandPlaceholder("THING")
}

// generateParagraphs returns a message body of about size bytes.
func (g textGenerator) generateParagraphs(size int) []string {
	paragraphs := []string{"Hello " + g.expandPlaceholder("NAME") + ","}
	for remainingBytes := size - 80; remainingBytes > 0; {
		var paragraph []string
		for n := 2 + g.IntN(5); n > 0 && remainingBytes > 0; n-- {
			sentence := g.generateSentence()
			paragraph, remainingBytes = append(paragraph, sentence), remainingBytes-len(sentence)-1
		}
		paragraphs = append(paragraphs, strings.Join(paragraph, " "))
	}
	return append(paragraphs, "Best wishes,\n"+g.expandPlaceholder("NAME"))
}

// generateCSV returns a CSV file of about size bytes.
func (g textGenerator) generateCSV(size int) []byte {
	csv := append(make([]byte, 0, size+200), "order,date,site,contact,item,status,quantity\n"...)
	for len(csv) < size {
		for _, placeholder := range []string{"NUMBER", "DATE", "PLACE", "NAME", "THING", "DONE"} {
			csv = append(append(csv, g.expandPlaceholder(placeholder)...), ',')
		}
		csv = append(append(csv, g.expandPlaceholder("COUNT")...), '\n')
	}
	return csv
}
