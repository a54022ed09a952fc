# Recorded on 2027-01-04 from cachewrap's fake provider. Its counters are simulated.
interactions:
- request:
    body: '{"contents": [{"parts": [{"text": "Find out why the morning''s parcels
      were late."}], "role": "user"}], "generationConfig": {"maxOutputTokens": 16},
      "systemInstruction": {"parts": [{"text": "Northgate is a parcel depot, and you
      are its assistant. Answer in one sentence, by the rules below.\n\nWhen a parcel
      that is fragile arrives late, tell the sender and note it in the ledger. When
      a parcel that is chilled arrives late, tell the sender and note it in the ledger.
      When a parcel that is oversized arrives late, tell the sender and note it in
      the ledger.\n\nWhen a parcel that is insured arrives late, tell the sender and
      note it in the ledger. When a parcel that is perishable arrives late, tell the
      sender and note it in the ledger. When a parcel that is unlabelled arrives late,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, tell the sender and note it in the ledger. When a parcel
      that is chilled is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is oversized is refused at the door, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is perishable
      is refused at the door, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is refused at the door, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile misses its van, tell the sender and
      note it in the ledger. When a parcel that is chilled misses its van, tell the
      sender and note it in the ledger. When a parcel that is oversized misses its
      van, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is perishable misses its van, tell the sender and note it in the ledger. When
      a parcel that is unlabelled misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is found damaged, tell the sender and
      note it in the ledger. When a parcel that is chilled is found damaged, tell
      the sender and note it in the ledger. When a parcel that is oversized is found
      damaged, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      insured is found damaged, tell the sender and note it in the ledger. When a
      parcel that is perishable is found damaged, tell the sender and note it in the
      ledger. When a parcel that is unlabelled is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is fragile is held at customs,
      tell the sender and note it in the ledger. When a parcel that is chilled is
      held at customs, tell the sender and note it in the ledger. When a parcel that
      is oversized is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, tell the sender and note it in
      the ledger. When a parcel that is perishable is held at customs, tell the sender
      and note it in the ledger. When a parcel that is unlabelled is held at customs,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      arrives late, refund the postage and note it in the ledger. When a parcel that
      is chilled arrives late, refund the postage and note it in the ledger. When
      a parcel that is oversized arrives late, refund the postage and note it in the
      ledger.\n\nWhen a parcel that is insured arrives late, refund the postage and
      note it in the ledger. When a parcel that is perishable arrives late, refund
      the postage and note it in the ledger. When a parcel that is unlabelled arrives
      late, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is chilled is refused at the door, refund the postage and
      note it in the ledger. When a parcel that is oversized is refused at the door,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is refused at the door, refund the postage and note it in the ledger. When a
      parcel that is perishable is refused at the door, refund the postage and note
      it in the ledger. When a parcel that is unlabelled is refused at the door, refund
      the postage and note it in the ledger.\n\nWhen a parcel that is fragile misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      chilled misses its van, refund the postage and note it in the ledger. When a
      parcel that is oversized misses its van, refund the postage and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, refund the postage
      and note it in the ledger. When a parcel that is perishable misses its van,
      refund the postage and note it in the ledger. When a parcel that is unlabelled
      misses its van, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, refund the postage and note it in the ledger.
      When a parcel that is chilled is found damaged, refund the postage and note
      it in the ledger. When a parcel that is oversized is found damaged, refund the
      postage and note it in the ledger.\n\nWhen a parcel that is insured is found
      damaged, refund the postage and note it in the ledger. When a parcel that is
      perishable is found damaged, refund the postage and note it in the ledger. When
      a parcel that is unlabelled is found damaged, refund the postage and note it
      in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund the
      postage and note it in the ledger. When a parcel that is chilled is held at
      customs, refund the postage and note it in the ledger. When a parcel that is
      oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger.\n\nWhen a parcel that is insured arrives late, book the next
      van and note it in the ledger. When a parcel that is perishable arrives late,
      book the next van and note it in the ledger. When a parcel that is unlabelled
      arrives late, book the next van and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, book the next van and note it in the
      ledger. When a parcel that is chilled is refused at the door, book the next
      van and note it in the ledger. When a parcel that is oversized is refused at
      the door, book the next van and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, book the next van and note it in the ledger.
      When a parcel that is perishable is refused at the door, book the next van and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      book the next van and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, book the next van and note it in the ledger. When a parcel that
      is chilled misses its van, book the next van and note it in the ledger. When
      a parcel that is oversized misses its van, book the next van and note it in
      the ledger.\n\nWhen a parcel that is insured misses its van, book the next van
      and note it in the ledger. When a parcel that is perishable misses its van,
      book the next van and note it in the ledger. When a parcel that is unlabelled
      misses its van, book the next van and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, book the next van and note it in the ledger.
      When a parcel that is chilled is found damaged, book the next van and note it
      in the ledger. When a parcel that is oversized is found damaged, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured is found damaged,
      book the next van and note it in the ledger. When a parcel that is perishable
      is found damaged, book the next van and note it in the ledger. When a parcel
      that is unlabelled is found damaged, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, book the next van and note it in
      the ledger. When a parcel that is chilled is held at customs, book the next
      van and note it in the ledger. When a parcel that is oversized is held at customs,
      book the next van and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, book the next van and note it in the ledger. When a parcel
      that is perishable is held at customs, book the next van and note it in the
      ledger. When a parcel that is unlabelled is held at customs, book the next van
      and note it in the ledger.\n\nWhen a parcel that is fragile arrives late, call
      the depot manager and note it in the ledger. When a parcel that is chilled arrives
      late, call the depot manager and note it in the ledger. When a parcel that is
      oversized arrives late, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, call the depot manager and note it in
      the ledger. When a parcel that is perishable arrives late, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled arrives late, call
      the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is chilled is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is oversized is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is insured
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is perishable is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, call the depot manager and note it in the ledger. When a parcel
      that is chilled misses its van, call the depot manager and note it in the ledger.
      When a parcel that is oversized misses its van, call the depot manager and note
      it in the ledger.\n\nWhen a parcel that is insured misses its van, call the
      depot manager and note it in the ledger. When a parcel that is perishable misses
      its van, call the depot manager and note it in the ledger. When a parcel that
      is unlabelled misses its van, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, call the depot manager and note it
      in the ledger. When a parcel that is chilled is found damaged, call the depot
      manager and note it in the ledger. When a parcel that is oversized is found
      damaged, call the depot manager and note it in the ledger.\n\nWhen a parcel
      that is insured is found damaged, call the depot manager and note it in the
      ledger. When a parcel that is perishable is found damaged, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled is found damaged,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is held at customs, call the depot manager and note it in the ledger. When a
      parcel that is chilled is held at customs, call the depot manager and note it
      in the ledger. When a parcel that is oversized is held at customs, call the
      depot manager and note it in the ledger.\n\nWhen a parcel that is insured is
      held at customs, call the depot manager and note it in the ledger. When a parcel
      that is perishable is held at customs, call the depot manager and note it in
      the ledger. When a parcel that is unlabelled is held at customs, call the depot
      manager and note it in the ledger.\n\nWhen a parcel that is fragile arrives
      late, tell the sender and note it in the ledger. When a parcel that is chilled
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is oversized arrives late, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, tell the sender and note it in the ledger.
      When a parcel that is perishable arrives late, tell the sender and note it in
      the ledger. When a parcel that is unlabelled arrives late, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is fragile is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is chilled is
      refused at the door, tell the sender and note it in the ledger. When a parcel
      that is oversized is refused at the door, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is perishable is refused at the
      door, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is refused at the door, tell the sender and note it in the ledger.\n\nWhen a
      parcel that is fragile misses its van, tell the sender and note it in the ledger.
      When a parcel that is chilled misses its van, tell the sender and note it in
      the ledger. When a parcel that is oversized misses its van, tell the sender
      and note it in the ledger.\n\nWhen a parcel that is insured misses its van,
      tell the sender and note it in the ledger. When a parcel that is perishable
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is unlabelled misses its van, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, tell the sender and note it in the
      ledger. When a parcel that is chilled is found damaged, tell the sender and
      note it in the ledger. When a parcel that is oversized is found damaged, tell
      the sender and note it in the ledger.\n\nWhen a parcel that is insured is found
      damaged, tell the sender and note it in the ledger. When a parcel that is perishable
      is found damaged, tell the sender and note it in the ledger. When a parcel that
      is unlabelled is found damaged, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, tell the sender and note it in
      the ledger. When a parcel that is chilled is held at customs, tell the sender
      and note it in the ledger. When a parcel that is oversized is held at customs,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is perishable is held at customs, tell the sender and note it in the ledger.
      When a parcel that is unlabelled is held at customs, tell the sender and note
      it in the ledger.\n\nWhen a parcel that is fragile arrives late, refund the
      postage and note it in the ledger. When a parcel that is chilled arrives late,
      refund the postage and note it in the ledger. When a parcel that is oversized
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is insured arrives late, refund the postage and note it in the ledger.
      When a parcel that is perishable arrives late, refund the postage and note it
      in the ledger. When a parcel that is unlabelled arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is refused at the
      door, refund the postage and note it in the ledger. When a parcel that is chilled
      is refused at the door, refund the postage and note it in the ledger. When a
      parcel that is oversized is refused at the door, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is refused at the door, refund
      the postage and note it in the ledger. When a parcel that is perishable is refused
      at the door, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is refused at the door, refund the postage and note it in the
      ledger.\n\nWhen a parcel that is fragile misses its van, refund the postage
      and note it in the ledger. When a parcel that is chilled misses its van, refund
      the postage and note it in the ledger. When a parcel that is oversized misses
      its van, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is insured misses its van, refund the postage and note it in the ledger. When
      a parcel that is perishable misses its van, refund the postage and note it in
      the ledger. When a parcel that is unlabelled misses its van, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is found damaged,
      refund the postage and note it in the ledger. When a parcel that is chilled
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is oversized is found damaged, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is found damaged, refund the postage and note it in
      the ledger. When a parcel that is perishable is found damaged, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is fragile
      is held at customs, refund the postage and note it in the ledger. When a parcel
      that is chilled is held at customs, refund the postage and note it in the ledger.
      When a parcel that is oversized is held at customs, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is held at customs, refund
      the postage and note it in the ledger. When a parcel that is perishable is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, book the next van and note it in the
      ledger. When a parcel that is chilled arrives late, book the next van and note
      it in the ledger. When a parcel that is oversized arrives late, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured arrives late,
      book the next van and note it in the ledger. When a parcel that is perishable
      arrives late, book the next van and note it in the ledger. When a parcel that
      is unlabelled arrives late, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is refused at the door, book the next van and note
      it in the ledger. When a parcel that is chilled is refused at the door, book
      the next van and note it in the ledger. When a parcel that is oversized is refused
      at the door, book the next van and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, book the next van and note it in the ledger.
      When a parcel that is perishable is refused at the door, book the next van and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      book the next van and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, book the next van and note it in the ledger. When a parcel that
      is chilled misses its van, book the next van and note it in the ledger. When
      a parcel that is oversized misses its van, book the next van and note it in
      the ledger.\n\nWhen a parcel that is insured misses its van, book the next van
      and note it in the ledger. When a parcel that is perishable misses its van,
      book the next van and note it in the ledger. When a parcel that is unlabelled
      misses its van, book the next van and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, book the next van and note it in the ledger.
      When a parcel that is chilled is found damaged, book the next van and note it
      in the ledger. When a parcel that is oversized is found damaged, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured is found damaged,
      book the next van and note it in the ledger. When a parcel that is perishable
      is found damaged, book the next van and note it in the ledger. When a parcel
      that is unlabelled is found damaged, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, book the next van and note it in
      the ledger. When a parcel that is chilled is held at customs, book the next
      van and note it in the ledger. When a parcel that is oversized is held at customs,
      book the next van and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, book the next van and note it in the ledger. When a parcel
      that is perishable is held at customs, book the next van and note it in the
      ledger. When a parcel that is unlabelled is held at customs, book the next van
      and note it in the ledger.\n\nWhen a parcel that is fragile arrives late, call
      the depot manager and note it in the ledger. When a parcel that is chilled arrives
      late, call the depot manager and note it in the ledger. When a parcel that is
      oversized arrives late, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, call the depot manager and note it in
      the ledger. When a parcel that is perishable arrives late, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled arrives late, call
      the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is chilled is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is oversized is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is insured
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is perishable is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      call the depot manager and note it in the ledger."}, {"text": "\n\nCurrent time:
      2027-01-04 09:00:00"}], "role": "user"}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:40487/v1/models/gemini-3.8-flash:streamGenerateContent?alt=sse
  response:
    body:
      string: 'data: {"responseId":"3248b7cd2b67410498029ff4","modelVersion":"gemini-3.8-flash","candidates":[{"index":0,"content":{"role":"model","parts":[{"text":"ok"}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":5362,"totalTokenCount":5363,"candidatesTokenCount":1}}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"contents": [{"parts": [{"text": "Find out why the morning''s parcels
      were late."}], "role": "user"}, {"parts": [{"text": "Show me the scans of van
      1."}], "role": "model"}, {"parts": [{"text": "Van 1, stop 1: delivered 1 minutes
      late.\nVan 1, stop 2: delivered 2 minutes late.\nVan 1, stop 3: delivered 3
      minutes late.\nVan 1, stop 4: delivered 4 minutes late.\nVan 1, stop 5: delivered
      5 minutes late.\nVan 1, stop 6: delivered 6 minutes late.\nVan 1, stop 7: delivered
      7 minutes late.\nVan 1, stop 8: delivered 8 minutes late.\nVan 1, stop 9: delivered
      9 minutes late.\nVan 1, stop 10: delivered 10 minutes late.\nVan 1, stop 11:
      delivered 11 minutes late.\nVan 1, stop 12: delivered 12 minutes late.\nVan
      1, stop 13: delivered 13 minutes late.\nVan 1, stop 14: delivered 14 minutes
      late.\nVan 1, stop 15: delivered 15 minutes late.\nVan 1, stop 16: delivered
      16 minutes late.\nVan 1, stop 17: delivered 0 minutes late.\nVan 1, stop 18:
      delivered 1 minutes late.\nVan 1, stop 19: delivered 2 minutes late.\nVan 1,
      stop 20: delivered 3 minutes late.\nVan 1, stop 21: delivered 4 minutes late.\nVan
      1, stop 22: delivered 5 minutes late.\nVan 1, stop 23: delivered 6 minutes late.\nVan
      1, stop 24: delivered 7 minutes late.\nVan 1, stop 25: delivered 8 minutes late.\nVan
      1, stop 26: delivered 9 minutes late.\nVan 1, stop 27: delivered 10 minutes
      late.\nVan 1, stop 28: delivered 11 minutes late.\nVan 1, stop 29: delivered
      12 minutes late.\nVan 1, stop 30: delivered 13 minutes late."}], "role": "user"}],
      "generationConfig": {"maxOutputTokens": 16}, "systemInstruction": {"parts":
      [{"text": "Northgate is a parcel depot, and you are its assistant. Answer in
      one sentence, by the rules below.\n\nWhen a parcel that is fragile arrives late,
      tell the sender and note it in the ledger. When a parcel that is chilled arrives
      late, tell the sender and note it in the ledger. When a parcel that is oversized
      arrives late, tell the sender and note it in the ledger.\n\nWhen a parcel that
      is insured arrives late, tell the sender and note it in the ledger. When a parcel
      that is perishable arrives late, tell the sender and note it in the ledger.
      When a parcel that is unlabelled arrives late, tell the sender and note it in
      the ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the
      sender and note it in the ledger. When a parcel that is chilled is refused at
      the door, tell the sender and note it in the ledger. When a parcel that is oversized
      is refused at the door, tell the sender and note it in the ledger.\n\nWhen a
      parcel that is insured is refused at the door, tell the sender and note it in
      the ledger. When a parcel that is perishable is refused at the door, tell the
      sender and note it in the ledger. When a parcel that is unlabelled is refused
      at the door, tell the sender and note it in the ledger.\n\nWhen a parcel that
      is fragile misses its van, tell the sender and note it in the ledger. When a
      parcel that is chilled misses its van, tell the sender and note it in the ledger.
      When a parcel that is oversized misses its van, tell the sender and note it
      in the ledger.\n\nWhen a parcel that is insured misses its van, tell the sender
      and note it in the ledger. When a parcel that is perishable misses its van,
      tell the sender and note it in the ledger. When a parcel that is unlabelled
      misses its van, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, tell the sender and note it in the ledger.
      When a parcel that is chilled is found damaged, tell the sender and note it
      in the ledger. When a parcel that is oversized is found damaged, tell the sender
      and note it in the ledger.\n\nWhen a parcel that is insured is found damaged,
      tell the sender and note it in the ledger. When a parcel that is perishable
      is found damaged, tell the sender and note it in the ledger. When a parcel that
      is unlabelled is found damaged, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, tell the sender and note it in
      the ledger. When a parcel that is chilled is held at customs, tell the sender
      and note it in the ledger. When a parcel that is oversized is held at customs,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is perishable is held at customs, tell the sender and note it in the ledger.
      When a parcel that is unlabelled is held at customs, tell the sender and note
      it in the ledger.\n\nWhen a parcel that is fragile arrives late, refund the
      postage and note it in the ledger. When a parcel that is chilled arrives late,
      refund the postage and note it in the ledger. When a parcel that is oversized
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is insured arrives late, refund the postage and note it in the ledger.
      When a parcel that is perishable arrives late, refund the postage and note it
      in the ledger. When a parcel that is unlabelled arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is refused at the
      door, refund the postage and note it in the ledger. When a parcel that is chilled
      is refused at the door, refund the postage and note it in the ledger. When a
      parcel that is oversized is refused at the door, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is refused at the door, refund
      the postage and note it in the ledger. When a parcel that is perishable is refused
      at the door, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is refused at the door, refund the postage and note it in the
      ledger.\n\nWhen a parcel that is fragile misses its van, refund the postage
      and note it in the ledger. When a parcel that is chilled misses its van, refund
      the postage and note it in the ledger. When a parcel that is oversized misses
      its van, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is insured misses its van, refund the postage and note it in the ledger. When
      a parcel that is perishable misses its van, refund the postage and note it in
      the ledger. When a parcel that is unlabelled misses its van, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is found damaged,
      refund the postage and note it in the ledger. When a parcel that is chilled
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is oversized is found damaged, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is found damaged, refund the postage and note it in
      the ledger. When a parcel that is perishable is found damaged, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is fragile
      is held at customs, refund the postage and note it in the ledger. When a parcel
      that is chilled is held at customs, refund the postage and note it in the ledger.
      When a parcel that is oversized is held at customs, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is held at customs, refund
      the postage and note it in the ledger. When a parcel that is perishable is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, book the next van and note it in the
      ledger. When a parcel that is chilled arrives late, book the next van and note
      it in the ledger. When a parcel that is oversized arrives late, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured arrives late,
      book the next van and note it in the ledger. When a parcel that is perishable
      arrives late, book the next van and note it in the ledger. When a parcel that
      is unlabelled arrives late, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is refused at the door, book the next van and note
      it in the ledger. When a parcel that is chilled is refused at the door, book
      the next van and note it in the ledger. When a parcel that is oversized is refused
      at the door, book the next van and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, book the next van and note it in the ledger.
      When a parcel that is perishable is refused at the door, book the next van and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      book the next van and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, book the next van and note it in the ledger. When a parcel that
      is chilled misses its van, book the next van and note it in the ledger. When
      a parcel that is oversized misses its van, book the next van and note it in
      the ledger.\n\nWhen a parcel that is insured misses its van, book the next van
      and note it in the ledger. When a parcel that is perishable misses its van,
      book the next van and note it in the ledger. When a parcel that is unlabelled
      misses its van, book the next van and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, book the next van and note it in the ledger.
      When a parcel that is chilled is found damaged, book the next van and note it
      in the ledger. When a parcel that is oversized is found damaged, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured is found damaged,
      book the next van and note it in the ledger. When a parcel that is perishable
      is found damaged, book the next van and note it in the ledger. When a parcel
      that is unlabelled is found damaged, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, book the next van and note it in
      the ledger. When a parcel that is chilled is held at customs, book the next
      van and note it in the ledger. When a parcel that is oversized is held at customs,
      book the next van and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, book the next van and note it in the ledger. When a parcel
      that is perishable is held at customs, book the next van and note it in the
      ledger. When a parcel that is unlabelled is held at customs, book the next van
      and note it in the ledger.\n\nWhen a parcel that is fragile arrives late, call
      the depot manager and note it in the ledger. When a parcel that is chilled arrives
      late, call the depot manager and note it in the ledger. When a parcel that is
      oversized arrives late, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, call the depot manager and note it in
      the ledger. When a parcel that is perishable arrives late, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled arrives late, call
      the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is chilled is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is oversized is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is insured
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is perishable is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, call the depot manager and note it in the ledger. When a parcel
      that is chilled misses its van, call the depot manager and note it in the ledger.
      When a parcel that is oversized misses its van, call the depot manager and note
      it in the ledger.\n\nWhen a parcel that is insured misses its van, call the
      depot manager and note it in the ledger. When a parcel that is perishable misses
      its van, call the depot manager and note it in the ledger. When a parcel that
      is unlabelled misses its van, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, call the depot manager and note it
      in the ledger. When a parcel that is chilled is found damaged, call the depot
      manager and note it in the ledger. When a parcel that is oversized is found
      damaged, call the depot manager and note it in the ledger.\n\nWhen a parcel
      that is insured is found damaged, call the depot manager and note it in the
      ledger. When a parcel that is perishable is found damaged, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled is found damaged,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is held at customs, call the depot manager and note it in the ledger. When a
      parcel that is chilled is held at customs, call the depot manager and note it
      in the ledger. When a parcel that is oversized is held at customs, call the
      depot manager and note it in the ledger.\n\nWhen a parcel that is insured is
      held at customs, call the depot manager and note it in the ledger. When a parcel
      that is perishable is held at customs, call the depot manager and note it in
      the ledger. When a parcel that is unlabelled is held at customs, call the depot
      manager and note it in the ledger.\n\nWhen a parcel that is fragile arrives
      late, tell the sender and note it in the ledger. When a parcel that is chilled
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is oversized arrives late, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, tell the sender and note it in the ledger.
      When a parcel that is perishable arrives late, tell the sender and note it in
      the ledger. When a parcel that is unlabelled arrives late, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is fragile is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is chilled is
      refused at the door, tell the sender and note it in the ledger. When a parcel
      that is oversized is refused at the door, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is perishable is refused at the
      door, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is refused at the door, tell the sender and note it in the ledger.\n\nWhen a
      parcel that is fragile misses its van, tell the sender and note it in the ledger.
      When a parcel that is chilled misses its van, tell the sender and note it in
      the ledger. When a parcel that is oversized misses its van, tell the sender
      and note it in the ledger.\n\nWhen a parcel that is insured misses its van,
      tell the sender and note it in the ledger. When a parcel that is perishable
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is unlabelled misses its van, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, tell the sender and note it in the
      ledger. When a parcel that is chilled is found damaged, tell the sender and
      note it in the ledger. When a parcel that is oversized is found damaged, tell
      the sender and note it in the ledger.\n\nWhen a parcel that is insured is found
      damaged, tell the sender and note it in the ledger. When a parcel that is perishable
      is found damaged, tell the sender and note it in the ledger. When a parcel that
      is unlabelled is found damaged, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, tell the sender and note it in
      the ledger. When a parcel that is chilled is held at customs, tell the sender
      and note it in the ledger. When a parcel that is oversized is held at customs,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is perishable is held at customs, tell the sender and note it in the ledger.
      When a parcel that is unlabelled is held at customs, tell the sender and note
      it in the ledger.\n\nWhen a parcel that is fragile arrives late, refund the
      postage and note it in the ledger. When a parcel that is chilled arrives late,
      refund the postage and note it in the ledger. When a parcel that is oversized
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is insured arrives late, refund the postage and note it in the ledger.
      When a parcel that is perishable arrives late, refund the postage and note it
      in the ledger. When a parcel that is unlabelled arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is refused at the
      door, refund the postage and note it in the ledger. When a parcel that is chilled
      is refused at the door, refund the postage and note it in the ledger. When a
      parcel that is oversized is refused at the door, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is refused at the door, refund
      the postage and note it in the ledger. When a parcel that is perishable is refused
      at the door, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is refused at the door, refund the postage and note it in the
      ledger.\n\nWhen a parcel that is fragile misses its van, refund the postage
      and note it in the ledger. When a parcel that is chilled misses its van, refund
      the postage and note it in the ledger. When a parcel that is oversized misses
      its van, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is insured misses its van, refund the postage and note it in the ledger. When
      a parcel that is perishable misses its van, refund the postage and note it in
      the ledger. When a parcel that is unlabelled misses its van, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is fragile is found damaged,
      refund the postage and note it in the ledger. When a parcel that is chilled
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is oversized is found damaged, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is found damaged, refund the postage and note it in
      the ledger. When a parcel that is perishable is found damaged, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is fragile
      is held at customs, refund the postage and note it in the ledger. When a parcel
      that is chilled is held at customs, refund the postage and note it in the ledger.
      When a parcel that is oversized is held at customs, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is insured is held at customs, refund
      the postage and note it in the ledger. When a parcel that is perishable is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is unlabelled is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, book the next van and note it in the
      ledger. When a parcel that is chilled arrives late, book the next van and note
      it in the ledger. When a parcel that is oversized arrives late, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured arrives late,
      book the next van and note it in the ledger. When a parcel that is perishable
      arrives late, book the next van and note it in the ledger. When a parcel that
      is unlabelled arrives late, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is refused at the door, book the next van and note
      it in the ledger. When a parcel that is chilled is refused at the door, book
      the next van and note it in the ledger. When a parcel that is oversized is refused
      at the door, book the next van and note it in the ledger.\n\nWhen a parcel that
      is insured is refused at the door, book the next van and note it in the ledger.
      When a parcel that is perishable is refused at the door, book the next van and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      book the next van and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, book the next van and note it in the ledger. When a parcel that
      is chilled misses its van, book the next van and note it in the ledger. When
      a parcel that is oversized misses its van, book the next van and note it in
      the ledger.\n\nWhen a parcel that is insured misses its van, book the next van
      and note it in the ledger. When a parcel that is perishable misses its van,
      book the next van and note it in the ledger. When a parcel that is unlabelled
      misses its van, book the next van and note it in the ledger.\n\nWhen a parcel
      that is fragile is found damaged, book the next van and note it in the ledger.
      When a parcel that is chilled is found damaged, book the next van and note it
      in the ledger. When a parcel that is oversized is found damaged, book the next
      van and note it in the ledger.\n\nWhen a parcel that is insured is found damaged,
      book the next van and note it in the ledger. When a parcel that is perishable
      is found damaged, book the next van and note it in the ledger. When a parcel
      that is unlabelled is found damaged, book the next van and note it in the ledger.\n\nWhen
      a parcel that is fragile is held at customs, book the next van and note it in
      the ledger. When a parcel that is chilled is held at customs, book the next
      van and note it in the ledger. When a parcel that is oversized is held at customs,
      book the next van and note it in the ledger.\n\nWhen a parcel that is insured
      is held at customs, book the next van and note it in the ledger. When a parcel
      that is perishable is held at customs, book the next van and note it in the
      ledger. When a parcel that is unlabelled is held at customs, book the next van
      and note it in the ledger.\n\nWhen a parcel that is fragile arrives late, call
      the depot manager and note it in the ledger. When a parcel that is chilled arrives
      late, call the depot manager and note it in the ledger. When a parcel that is
      oversized arrives late, call the depot manager and note it in the ledger.\n\nWhen
      a parcel that is insured arrives late, call the depot manager and note it in
      the ledger. When a parcel that is perishable arrives late, call the depot manager
      and note it in the ledger. When a parcel that is unlabelled arrives late, call
      the depot manager and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is chilled is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is oversized is refused at the door,
      call the depot manager and note it in the ledger.\n\nWhen a parcel that is insured
      is refused at the door, call the depot manager and note it in the ledger. When
      a parcel that is perishable is refused at the door, call the depot manager and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      call the depot manager and note it in the ledger."}, {"text": "\n\nCurrent time:
      2027-01-04 09:00:20"}], "role": "user"}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:40487/v1/models/gemini-3.8-flash:streamGenerateContent?alt=sse
  response:
    body:
      string: 'data: {"responseId":"47ad4991696e48fb8d4f92c3","modelVersion":"gemini-3.8-flash","candidates":[{"index":0,"content":{"role":"model","parts":[{"text":"ok"}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":5685,"totalTokenCount":5686,"candidatesTokenCount":1,"cachedContentTokenCount":5341}}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
