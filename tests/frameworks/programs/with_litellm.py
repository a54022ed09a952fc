import sys

from litellm import completion

model, system, *questions = sys.argv[1:]
for question in questions:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    print(completion(model=model, messages=messages).choices[0].message.content)
