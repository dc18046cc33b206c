package mime

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	// minExtraDataBytes is the length of the shortest finding, an SSN without hyphens.
	minExtraDataBytes = 9
	oleSignature      = "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
)

func isPadding(data []byte) bool {
	return !slices.ContainsFunc(data, func(c byte) bool { return c != 0 && c != 0xff && !isSpace(c) })
}

// isCameraTrailer recognises the capture metadata that Samsung phones append to a photo.
func isCameraTrailer(data []byte) bool {
	return len(data) <= 4<<10 && bytes.HasSuffix(data, []byte("SEFT")) && bytes.Contains(data, []byte("SEFH"))
}

// readExtraData reads bytes outside a file format's structure as a separate file, unreadable if of unknown type.
func (p *messageParser) readExtraData(data []byte, location partPath) {
	if len(data) < minExtraDataBytes || isPadding(data) {
		return
	}
	location, ok := p.enterArchive(location)
	if !ok || !p.reserveFiles(1, location) {
		return
	}
	if isCameraTrailer(data) {
		p.content.addHiddenText(location, extractPrintableRuns(data))
		return
	}
	text := bytes.Trim(data, "\x00")
	if !isText(text) {
		p.readFile(contentInfo{}, bytes.TrimLeft(data, "\x00\r\n"), location)
		return
	}
	first := len(p.message.Texts)
	p.readFile(contentInfo{}, text, location)
	for i := first; i < len(p.message.Texts); i++ {
		p.message.Texts[i].Hidden = true
	}
}

// readBinaryFile handles the types that have no text to extract. An image,
// signature or macOS metadata file is readable if the bytes after it are.
func (p *messageParser) readBinaryFile(d contentInfo, data []byte, location partPath) {
	length, isKnown := findImageEnd(data)
	switch {
	case isKnown:
		// A multi-picture JPEG is a sequence of images.
		for length > 0 {
			next, _ := findImageEnd(data[length:])
			if next <= 0 || !hasPrefix(data[length:], "\xff\xd8\xff") {
				break
			}
			length += next
		}
	case isSignature(d, data):
		length, isKnown = findSignatureEnd(data), true
	case isFinderMetadata(data):
		length, isKnown = findAppleDoubleEnd(data), true
	}
	body := data
	if length > 0 && length < int64(len(data)) {
		body = data[:length]
	}
	p.content.addHiddenText(location, extractPrintableRuns(body))
	switch {
	case !isKnown:
		p.content.addProblem(location, describeUnreadableFile(d, data))
	case length == invalidLength:
		p.content.addProblem(location, "the image is damaged or truncated")
	case bytes.Contains(body, []byte(oleSignature)):
		p.content.addProblem(location, "the file contains an encrypted or pre-2007 Office document")
	}
	p.readEmbeddedZip(body, location)
	p.readExtraData(data[len(body):], location)
}

// findSignatureEnd returns the end offset of the BER value or OpenPGP packet that starts data.
func findSignatureEnd(data []byte) int64 {
	fields := binaryReader{data, binary.BigEndian}
	if data[0] != 0x30 { // RFC 9580 section 4.2
		switch first := fields.readUint(1, 1); {
		case data[0] != 0xc2:
			size := int64(1) << (data[0] & 3)
			return 1 + size + fields.readUint(1, size)
		case first < 192:
			return 2 + first
		case first < 224:
			return 3 + (first-192)<<8 + fields.readUint(2, 1) + 192
		}
		return 6 + fields.readUint(2, 4)
	}
	offset := int64(0)
	for depth := 0; offset < int64(len(data)); { // depth counts the open values of indefinite length
		tag, length := fields.readUint(offset, 1), fields.readUint(offset+1, 1)
		offset += 2
		switch {
		case tag == 0 && length == 0:
			depth--
		case length == 0x80:
			depth++
		case length > 0x80: // the size limit allows at most 2 significant length bytes
			size := length - 0x80
			offset += size + fields.readUint(offset+max(size-2, 0), min(size, 2))
		default:
			offset += length
		}
		if depth == 0 {
			break
		}
	}
	return offset
}

// findAppleDoubleEnd returns the end of the last entry of an AppleDouble
// file. A .DS_Store file does not state its length.
func findAppleDoubleEnd(data []byte) int64 {
	if !hasPrefix(data, "\x00\x05\x16\x07") {
		return int64(len(data))
	}
	fields, length := binaryReader{data, binary.BigEndian}, int64(26)
	for i := range min(fields.readUint(24, 2), int64(len(data))/12) {
		length = max(length, fields.readUint(30+12*i, 4)+fields.readUint(34+12*i, 4))
	}
	return length
}

// readZipGap reads the bytes other than headers and directory records in gap, a range between the compressed data of zip
// entries (APPNOTE section 4.3).
func (p *messageParser) readZipGap(gap []byte, followsEntry bool, location partPath) {
	if followsEntry {
		gap = gap[findDataDescriptorEnd(gap):]
	}
	for len(gap) > 0 {
		extraLength := 0
		for extraLength < len(gap) && findZipRecordEnd(gap[extraLength:]) == 0 {
			extraLength++
		}
		p.readExtraData(gap[:extraLength], location)
		gap = gap[extraLength:]
		gap = gap[min(findZipRecordEnd(gap), int64(len(gap))):]
	}
}

// findDataDescriptorEnd returns the end offset of the data descriptor that starts gap, or 0.
func findDataDescriptorEnd(gap []byte) int {
	for _, length := range []int{0, 12, 16, 20, 24} {
		if length <= len(gap) && findZipRecordEnd(gap[length:]) > 0 {
			return length
		}
	}
	return 0
}

// findZipRecordEnd returns the end offset of the record that starts data, or 0. The end record excludes the archive comment.
func findZipRecordEnd(data []byte) int64 {
	if len(data) < 4 || data[0] != 'P' || data[1] != 'K' {
		return 0
	}
	fields := binaryReader{data, binary.LittleEndian}
	switch string(data[2:4]) {
	case "\x03\x04":
		return 30 + fields.readUint(26, 2) + fields.readUint(28, 2)
	case "\x01\x02":
		return 46 + fields.readUint(28, 2) + fields.readUint(30, 2) + fields.readUint(32, 2)
	case "\x05\x06":
		return 22
	case "\x06\x06":
		return 56
	case "\x06\x07":
		return 20
	}
	return 0
}
